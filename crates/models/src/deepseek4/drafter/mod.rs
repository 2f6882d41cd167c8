//! The draft models that DeepSeek trains for speculative decoding: DSpark, and before it multi-token prediction (MTP).
//!
//! Both are a few layers like the target model's, with only sliding-window attention, and use its embedding and LM
//! head. The target model's graph fills their ring buffers, so snapshots and rejected draft tokens need no special
//! handling.

pub(crate) mod config;
mod dspark;
mod mtp;
pub(crate) mod tensors;

use minke_formats::{Checkpoint, Result};
use minke_graph::ops::Embed;
use minke_graph::{Bucket, Builder, Graph, Matrix, Resources, Value};

use self::config::{Config, Method};
pub use self::dspark::DSpark;
pub use self::mtp::Mtp;
use super::DeepSeekV4;
use super::attention::SharedCaches;
use super::indexer::IndexSelection;
use super::layer::Layer;
use super::streams::{LastFold, Streams};
use crate::weights::Weights;
use crate::{Inventory, LOGITS, bind};

/// The name of the graph result that DSpark's confidence head reads.
pub const FEATURES: &str = "features";
/// The most draft tokens in one step. With the token before them, a mat-vec verifies them in one pass over the weights.
pub const MAX_DRAFT_TOKENS: usize = 7;

/// A draft model. Its weights and ring buffers are among the target model's resources.
pub enum Drafter {
    /// The block drafter of V4's 0731 release and of V4.1.
    DSpark(DSpark),
    /// The multi-token prediction module of V4's April release.
    Mtp(Mtp),
}

/// One of a drafter's graphs. All its rows are decode rows, and all are output rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// The drafter's layers. Gives [`LOGITS`] for the token after each row's, and with DSpark, [`FEATURES`].
    Layers,
    /// DSpark's Markov head. Gives what the row's token adds to the next position's [`LOGITS`], and more [`FEATURES`].
    Markov,
}

/// The layers, embedding and LM head, which DSpark and MTP both have.
struct Body {
    embed: Embed,
    layers: Vec<Layer>,
    last_fold: LastFold,
    head: Matrix,
}

impl Drafter {
    /// Loads a drafter and adds its weights to `resources`, which are unchanged after an error.
    pub(super) fn load(
        checkpoint: &Checkpoint,
        target: &DeepSeekV4,
        resources: &mut Resources,
    ) -> Result<(Self, Inventory)> {
        let config = Config::read(checkpoint, &target.config)?;
        let bound = bind::bind(checkpoint, &tensors::dialects(checkpoint), tensors::specs(&config))?;
        let inventory = Inventory::of(&bound);
        let mut w = Weights::new(bound, config.body.norm_eps);
        let halves = w.within(config.first, mtp::split_projection)?;
        w.resources = std::mem::take(resources);
        let layer = |index| {
            w.within(config.first + index, |w| {
                Layer::load(w, &config.body, index, &mut SharedCaches::default())
            })
        };
        let body = Body {
            embed: target.embed.clone(),
            layers: (0..config.body.layers.len()).map(layer).collect(),
            last_fold: w.within(config.last(), |w| LastFold::load(w, &config.body)),
            head: target.head,
        };
        let drafter = match &config.method {
            Method::DSpark(dspark) => Self::DSpark(DSpark::load(&mut w, &config, dspark, body)),
            Method::Mtp { .. } => Self::Mtp(w.within(config.first, |w| Mtp::load(w, target, halves, body))),
        };
        *resources = w.resources;
        Ok((drafter, inventory))
    }

    /// Whether a checkpoint has a drafter's tensors. They are not checked.
    pub fn is_in(checkpoint: &Checkpoint) -> bool {
        config::marker_tensor(checkpoint).is_some()
    }

    /// The name that users see.
    pub fn name(&self) -> &'static str {
        match self {
            Self::DSpark(_) => "DSpark",
            Self::Mtp(_) => "MTP",
        }
    }

    /// The graphs that this drafter has.
    pub fn passes(&self) -> &'static [Pass] {
        match self {
            Self::DSpark(_) => &[Pass::Layers, Pass::Markov],
            Self::Mtp(_) => &[Pass::Layers],
        }
    }

    /// Builds the graph of one pass, for one bucket of step shapes.
    pub fn graph(&self, pass: Pass, bucket: Bucket, resources: &Resources) -> Graph {
        let mut g = Builder::new(bucket);
        g.scope("drafter");
        match (self, pass) {
            (Self::DSpark(dspark), Pass::Layers) => dspark.draft(&mut g),
            (Self::DSpark(dspark), Pass::Markov) => dspark.markov(&mut g),
            (Self::Mtp(mtp), _) => mtp.draft(&mut g),
        }
        g.finish(resources)
    }

    /// Whether the drafter reads the residual streams that enter this layer of the target model. The index after the
    /// last layer stands for the LM head.
    pub(super) fn reads_layer(&self, layer: usize) -> bool {
        match self {
            Self::DSpark(dspark) => dspark.target_layers.contains(&layer),
            Self::Mtp(mtp) => mtp.target_layer == layer,
        }
    }

    /// Adds to the target model's graph the ops that fill the drafter's ring buffers, from the streams that it reads.
    pub(super) fn fill_ring_buffers(&self, g: &mut Builder, hidden_states: Vec<Value>) {
        g.scope("drafter");
        match self {
            Self::DSpark(dspark) => dspark.fill_ring_buffers(g, hidden_states),
            Self::Mtp(mtp) => mtp.fill_ring_buffers(g, hidden_states[0]),
        }
    }
}

impl Body {
    fn forward(&self, g: &mut Builder, input: Value) -> Streams {
        let mut streams = self.last_fold.begin(input);
        for (index, layer) in self.layers.iter().enumerate() {
            streams = layer.forward(g, &format!("drafter.{index}"), streams, &mut IndexSelection::default());
        }
        streams
    }

    /// Applies the LM head to the normed `x`, and makes the logits a result of the graph.
    fn predict(&self, g: &mut Builder, x: Value) {
        let logits = g.project(x, self.head);
        g.result(LOGITS, logits);
    }
}
