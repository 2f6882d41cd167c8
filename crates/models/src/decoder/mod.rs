//! The Llama-style decoder: a pre-norm transformer with grouped-query attention and RoPE, whose feed-forward is a SwiGLU MLP
//! or a mixture of experts (MoE). Llama, Mistral, Qwen and Granite are settings of it, which `architecture` lists.

pub(crate) mod architecture;
mod attention;
mod config;
mod header;
mod rope;
mod tensors;

use minke_formats::{Checkpoint, Container, Error, Result, Tensor};
use minke_graph::ops::{Scoring, Selection};
use minke_graph::{Pairing, Resources};

use self::architecture::Architecture;
use self::attention::Attention;
use self::config::{Config, MoeConfig};
use crate::bind::{self, Bound};
use crate::convert::GgufSource;
use crate::feed_forward::{Moe, PROJECTIONS, Sublayer};
use crate::keys;
use crate::residual::Residual;
use crate::sampling::stop_tokens;
use crate::weights::Weights;
use crate::{Inventory, Model, ModelInfo, Sampling};

fn bind(checkpoint: &Checkpoint, architecture: Architecture) -> Result<(Config, Bound)> {
    let config = Config::read(checkpoint, architecture)?;
    if let Some(name) =
        ["blk.0.attn_qkv.weight", "blk.0.ffn_gate_up_exps.weight"].iter().find(|name| checkpoint.has(name))
    {
        return Err(checkpoint.unsupported(
            format!("the fused tensor {name:?}"),
            "use a GGUF that was converted without fusing",
        ));
    }
    let mut bound = bind::bind(checkpoint, &[tensors::dialect(checkpoint)], tensors::specs(&config))?;
    bound.unused.retain(|name| name != rope::DIVISORS);
    // llama.cpp computes with each tensor that it finds in a layer, whatever the header says. A bias that `config.json` does
    // not declare comes from modelling code other than that of `transformers`.
    let changes_the_maths = |name: &&String| {
        name.ends_with(".bias") || (checkpoint.container() == Container::Gguf && name.starts_with("blk."))
    };
    if let Some(name) = bound.unused.iter().find(changes_the_maths) {
        return Err(checkpoint.unsupported(format!("the tensor {name:?}"), "use another model"));
    }
    Ok((config, bound))
}

pub(crate) fn gguf_source(checkpoint: &Checkpoint, architecture: Architecture) -> Result<GgufSource> {
    let (config, bound) = bind(checkpoint, architecture)?;
    if let Some(what) = header::beyond_llama_cpp(&config) {
        return Err(Error::NotConvertible { file: checkpoint.name().to_owned(), what });
    }
    let needs_permuting = architecture.is_permuted_in_gguf && config.pairing == Pairing::Halves;
    let divisors = config.rope.divisors.as_ref();
    Ok(GgufSource {
        keys: keys::in_gguf(architecture.gguf_name, header::keys(&config)),
        bound,
        dialect: &tensors::GGUF,
        rope_halves: needs_permuting.then_some(config.head_dim),
        extra: divisors.map(|divisors| Tensor::from_f32(rope::DIVISORS, &[divisors.len()], divisors)),
    })
}

pub(crate) fn load(checkpoint: &Checkpoint, architecture: Architecture) -> Result<(Model, Resources)> {
    let (config, bound) = bind(checkpoint, architecture)?;
    let inventory = Inventory::of(&bound);
    let mut w = Weights::new(bound, config.norm_eps);
    let mut blocks = Residual::load(&mut w, config.layers.len(), config.tied, |w, index| {
        let layer = config.layers[index];
        [Box::new(Attention::load(w, &config, layer.window)), feed_forward(w, layer.moe)]
    });
    blocks.multipliers = config.multipliers;
    let info = ModelInfo {
        family: architecture.family,
        revision: None,
        layers: config.layers.len(),
        experts: config.moe().map(|moe| (moe.experts_per_token, moe.experts)),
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

fn feed_forward(w: &mut Weights, moe: Option<MoeConfig>) -> Box<dyn Sublayer> {
    let Some(MoeConfig { experts_per_token, normalise, .. }) = moe else {
        return Box::new(w.mlp("mlp", PROJECTIONS, f32::MAX));
    };
    let moe = Moe {
        router: w.linear("mlp.gate"),
        scoring: Scoring::Softmax,
        selection: Selection::TopK,
        k: experts_per_token,
        normalise,
        scale: 1.0,
        shared: None,
        routed: w.mlp("mlp.experts.{n}", PROJECTIONS, f32::MAX),
    };
    Box::new(moe.pooled(&mut w.resources))
}
