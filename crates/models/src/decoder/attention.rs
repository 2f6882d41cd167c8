//! Causal grouped-query attention (GQA), which is multi-head attention where there are as many KV heads as query heads.

use minke_formats::Tensor;
use minke_graph::ops::{Bias, Project, RmsNorm, SparseAttention, Store};
use minke_graph::{Builder, Cache, CacheLayout, Constant, Matrix, Rope, Storage, Value};

use super::config::Config;
use crate::feed_forward::{Addend, Sublayer};
use crate::weights::Weights;

pub(super) struct Attention {
    qkv: [Matrix; 3],
    /// The biases of query, key and value, one after the other.
    qkv_bias: Option<Constant>,
    /// The RMSNorms of each query head and each key head.
    qk_norms: Option<[RmsNorm; 2]>,
    output: Matrix,
    output_bias: Option<Constant>,
    head_dim: usize,
    logit_scale: f32,
    window: Option<usize>,
    rope: Rope,
    /// The layer's KV cache. A row holds one position's keys, then its values.
    cache: Cache,
}

impl Attention {
    /// `window` is the layer's sliding window.
    pub fn load(w: &mut Weights, config: &Config, window: Option<usize>) -> Self {
        let row_width = 2 * config.kv_heads * config.head_dim;
        Self {
            qkv: ["q", "k", "v"].map(|name| w.linear(&format!("self_attn.{name}_proj"))),
            qkv_bias: config.has_qkv_biases.then(|| joined_biases(w)),
            qk_norms: config
                .architecture
                .has_qk_norm
                .then(|| ["self_attn.q_norm", "self_attn.k_norm"].map(|name| w.norm(name))),
            output: w.linear("self_attn.o_proj"),
            output_bias: config.has_output_bias.then(|| w.constant("self_attn.o_proj.bias")),
            head_dim: config.head_dim,
            logit_scale: config.logit_scale(),
            window,
            rope: w.resources.rope(&config.rope.frequencies, 0, config.pairing),
            cache: w.resources.cache(row_width, CacheLayout::Paged { ratio: 1 }, Storage::F16),
        }
    }
}

/// Joins the biases of query, key and value, so that one dispatch adds them.
fn joined_biases(w: &mut Weights) -> Constant {
    let biases = ["q", "k", "v"].map(|name| w.take(&format!("self_attn.{name}_proj.bias")).remove(0));
    let values = Vec::from_iter(biases.iter().flat_map(Tensor::to_f32));
    w.resources.constant(Tensor::from_f32(biases[0].name(), &[values.len()], &values))
}

fn with_bias(g: &mut Builder, x: Value, bias: Option<Constant>) -> Value {
    let Some(bias) = bias else { return x };
    let [biased] = g.add(Bias { x, bias, gelu: false });
    biased
}

impl Sublayer for Attention {
    fn forward(&self, g: &mut Builder, x: Value) -> Addend {
        let Self { head_dim, rope, cache, .. } = *self;
        let [q, k, v] = g.add(Project { x, matrices: self.qkv.to_vec(), groups: 1 });
        let [q, kv] = with_bias(g, q.join(k).join(v), self.qkv_bias).split_at(q.width);
        let [] = g.add(Store {
            x: kv,
            head_dim,
            norm: self.qk_norms.map(|[_, key_norm]| key_norm),
            rope: Some(rope),
            cache,
            value_heads: v.width / head_dim,
            latent: None,
        });
        let query_norm = self.qk_norms.map(|[query_norm, _]| query_norm);
        let [heads] = g.add(SparseAttention {
            query_norm: query_norm.map(|norm| norm.eps),
            query_weight: query_norm.map(|norm| norm.weight),
            logit_scale: self.logit_scale,
            paged_window: self.window,
            ..SparseAttention::causal(q, head_dim, rope, cache)
        });
        let output = g.project(heads, self.output);
        (with_bias(g, output, self.output_bias), None)
    }
}
