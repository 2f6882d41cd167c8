//! Llama: grouped-query attention with RoPE, and a dense SwiGLU MLP. Small trained ones are freely available, so they
//! put real weights through the kernels that DeepSeek's models use.

pub(crate) mod config;
pub(crate) mod tensors;

use minke_formats::{Checkpoint, Result};
use minke_graph::ops::{Project, SparseAttention, Store};
use minke_graph::{Builder, Cache, CacheLayout, Matrix, Resources, Rope, Storage, Value};

use self::config::Config;
use crate::bind::{self, Bound};
use crate::convert::GgufSource;
use crate::feed_forward::{Addend, PROJECTIONS, Sublayer};
use crate::keys;
use crate::residual::Residual;
use crate::sampling::stop_tokens;
use crate::weights::Weights;
use crate::{Family, Inventory, Model, ModelInfo, Sampling};

fn bind(checkpoint: &Checkpoint) -> Result<(Config, Bound)> {
    let config = Config::read(checkpoint)?;
    let mut bound = bind::bind(checkpoint, &[&tensors::OFFICIAL, &tensors::GGUF], tensors::specs(&config))?;
    bound.unused.retain(|name| name != config::DIVISORS);
    Ok((config, bound))
}

pub(crate) fn gguf_source(checkpoint: &Checkpoint) -> Result<GgufSource> {
    let (config, bound) = bind(checkpoint)?;
    Ok(GgufSource {
        keys: keys::in_gguf("llama", config.keys()),
        bound,
        dialect: &tensors::GGUF,
        rope_halves: (config.pairing == minke_graph::Pairing::Halves).then_some(config.head_dim),
        extra: config.divisors(),
    })
}

pub(crate) fn load(checkpoint: &Checkpoint) -> Result<(Model, Resources)> {
    let (config, bound) = bind(checkpoint)?;
    let inventory = Inventory::of(&bound);
    let mut w = Weights::new(bound, config.norm_eps);
    let blocks = Residual::load(&mut w, config.layers, config.tied, |w, _| {
        [Box::new(Attention::load(w, &config)), Box::new(w.mlp("mlp", PROJECTIONS, f32::MAX))]
    });
    let info = ModelInfo {
        family: Family::Llama,
        revision: None,
        layers: config.layers,
        experts: None,
        vocabulary: config.vocabulary,
        hidden: config.hidden,
        max_context: config.context,
        documented_context: config.context,
        receptive_field: None,
        routes_images: false,
        // As in transformers, for a checkpoint that does not ask for sampling.
        sampling: Sampling::of(checkpoint, Sampling::GREEDY)?,
        stop_tokens: stop_tokens(checkpoint)?,
    };
    Ok((Model::new(checkpoint, info, inventory, blocks), w.resources))
}

/// Causal grouped-query attention (GQA), which is multi-head attention where there are as many KV heads as query heads.
struct Attention {
    qkv: [Matrix; 3],
    output: Matrix,
    head_dim: usize,
    rope: Rope,
    /// The layer's KV cache. A row holds one position's keys, then its values.
    cache: Cache,
}

impl Attention {
    fn load(w: &mut Weights, config: &Config) -> Self {
        Self {
            qkv: ["q", "k", "v"].map(|name| w.linear(&format!("self_attn.{name}_proj"))),
            output: w.linear("self_attn.o_proj"),
            head_dim: config.head_dim,
            rope: w.resources.rope(&config.frequencies, 0, config.pairing),
            cache: w.resources.cache(
                2 * config.kv_heads * config.head_dim,
                CacheLayout::Paged { ratio: 1 },
                Storage::F16,
            ),
        }
    }
}

impl Sublayer for Attention {
    fn forward(&self, g: &mut Builder, x: Value) -> Addend {
        let Self { head_dim, rope, cache, .. } = *self;
        let [q, k, v] = g.add(Project { x, matrices: self.qkv.to_vec(), groups: 1 });
        let value_heads = v.width / head_dim;
        let [] = g.add(Store {
            x: k.join(v),
            head_dim,
            norm: None,
            rope: Some(rope),
            cache,
            value_heads,
            latent: None,
        });
        let [heads] = g.add(SparseAttention::causal(q, head_dim, rope, cache));
        (g.project(heads, self.output), None)
    }
}
