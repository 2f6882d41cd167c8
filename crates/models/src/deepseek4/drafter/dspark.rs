//! DSpark, the drafter of V4's 0731 release and of V4.1.

use minke_graph::ops::{Embed, Join, Norm, RmsNorm};
use minke_graph::{Builder, Matrix, Value};

use super::config::{Config, DSparkConfig};
use super::{Body, FEATURES};
use crate::LOGITS;
use crate::weights::Weights;

/// Drafts a block of tokens in one pass. The block's input is the last sampled token followed by noise (mask) tokens,
/// and its rows attend to each other without a causal mask.
///
/// For earlier positions, a layer's sliding window holds a projection of the target model's hidden states. A row does
/// not know which token the row before it yields, so a Markov head then adds logits that depend on that token.
pub struct DSpark {
    /// Rows in a draft block.
    pub block: usize,
    /// The noise token: the input of every row but the first.
    pub noise: u32,
    /// The layers of the target model whose input it reads.
    pub(super) target_layers: Vec<usize>,
    projection: Matrix,
    norm: RmsNorm,
    body: Body,
    /// The Markov head's low-rank factors: an embedding, and a projection to logits.
    markov: [Matrix; 2],
    /// The confidence head's weights: a single row, which the host applies.
    confidence: Vec<f32>,
}

impl DSpark {
    pub(super) fn load(w: &mut Weights, config: &Config, dspark: &DSparkConfig, body: Body) -> Self {
        let (projection, norm) = w.within(config.first, |w| (w.linear("main_proj"), w.norm("main_norm")));
        w.within(config.last(), |w| Self {
            block: dspark.block,
            noise: dspark.noise,
            target_layers: dspark.target_layers.clone(),
            projection,
            norm,
            body,
            markov: ["markov_head.markov_w1", "markov_head.markov_w2"].map(|name| w.linear(name)),
            confidence: w.take("confidence_head.proj.weight")[0].to_f32(),
        })
    }

    /// The estimated probability that a draft token is accepted if those before it are, from the [`FEATURES`] of both
    /// passes.
    pub fn confidence(&self, layer_features: &[f32], markov_features: &[f32]) -> f32 {
        let logit: f32 =
            layer_features.iter().chain(markov_features).zip(&self.confidence).map(|(x, w)| x * w).sum();
        1.0 / (1.0 + (-logit).exp())
    }

    /// Writes every layer's sliding window from the target model's hidden states.
    pub(super) fn fill_ring_buffers(&self, g: &mut Builder, parts: Vec<Value>) {
        let [means] = g.add(Join { parts, width: self.projection.rows, addend: None }); // [target layers, d]
        let x = g.project(means, self.projection);
        let [x] = g.add(Norm { x, norm: self.norm });
        let keys = g.project_all(x, self.body.layers.iter().map(|layer| layer.attn.kv));
        for layer in &self.body.layers {
            layer.attn.store_window(g, keys[layer.attn.kv]);
        }
    }

    pub(super) fn draft(&self, g: &mut Builder) {
        let [embedded] = g.add(self.body.embed.clone());
        let streams = self.body.forward(g, embedded);
        g.scope("drafter.head");
        let (x, norm) = self.body.last_fold.unnormed(g, streams);
        g.result(FEATURES, x);
        let [x] = g.add(Norm { x, norm });
        self.body.predict(g, x);
    }

    pub(super) fn markov(&self, g: &mut Builder) {
        let [table, head] = self.markov;
        let [x] = g.add(Embed { table, copies: 1 }); // [rank]
        let logits = g.project(x, head);
        g.result(FEATURES, x);
        g.result(LOGITS, logits);
    }
}
