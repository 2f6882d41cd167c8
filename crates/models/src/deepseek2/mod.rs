//! DeepSeek-V2-Lite and Coder-V2-Lite: multi-head latent attention (MLA), and MoE routing by a softmax.

mod attention;
pub(crate) mod config;
pub(crate) mod tensors;

use minke_formats::{Checkpoint, Error, Result};
use minke_graph::Resources;
use minke_graph::ops::{Scoring, Selection};

use self::attention::Attention;
use self::config::Config;
use crate::bind::{self, Bound};
use crate::convert::GgufSource;
use crate::feed_forward::{Moe, PROJECTIONS, Sublayer};
use crate::keys;
use crate::residual::Residual;
use crate::sampling::stop_tokens;
use crate::weights::Weights;
use crate::{Family, Inventory, Model, ModelInfo, Sampling};

fn bind(checkpoint: &Checkpoint) -> Result<(Config, Bound)> {
    let config = Config::read(checkpoint)?;
    let has = |part: &str| checkpoint.names().any(|name| name.contains(part));
    let specs = tensors::specs(&config, has("kv_b") || !has("attn_k_b"));
    let mut bound = bind::bind(checkpoint, &tensors::ALL, specs)?;
    tensors::part(&config, &mut bound);
    Ok((config, bound))
}

pub(crate) fn gguf_source(checkpoint: &Checkpoint) -> Result<GgufSource> {
    let (config, bound) = bind(checkpoint)?;
    let unsupported =
        || Error::NotConvertible { file: checkpoint.name().to_owned(), what: "two different YaRN scales" };
    let keys = keys::in_gguf(config::ARCHITECTURE, config.keys().ok_or_else(unsupported)?);
    Ok(GgufSource { keys, bound, dialect: &tensors::GGUF, rope_halves: None, extra: None })
}

pub(crate) fn load(checkpoint: &Checkpoint) -> Result<(Model, Resources)> {
    let (config, bound) = bind(checkpoint)?;
    let inventory = Inventory::of(&bound);
    let mut w = Weights::new(bound, config.norm_eps);
    let blocks = Residual::load(&mut w, config.layers, config.tied, |w, index| {
        [Box::new(Attention::load(w, &config)), feed_forward(w, &config, index)]
    });
    let info = ModelInfo {
        family: Family::DeepSeekV2,
        revision: None,
        layers: config.layers,
        experts: Some((config.experts_per_token, config.experts)),
        vocabulary: config.vocabulary,
        hidden: config.hidden,
        max_context: config.context,
        documented_context: documented_context(checkpoint).min(config.context),
        receptive_field: None,
        routes_images: false,
        sampling: Sampling::of(checkpoint, Sampling::GREEDY)?,
        stop_tokens: stop_tokens(checkpoint)?,
    };
    Ok((Model::new(checkpoint, info, inventory, blocks), w.resources))
}

fn feed_forward(w: &mut Weights, config: &Config, index: usize) -> Box<dyn Sublayer> {
    if index < config.dense_layers {
        return Box::new(w.mlp("mlp", PROJECTIONS, f32::MAX));
    }
    let moe = Moe {
        router: w.linear("mlp.gate"),
        scoring: Scoring::Softmax,
        selection: Selection::TopK,
        k: config.experts_per_token,
        normalise: false,
        scale: config.route_scale,
        shared: Some(w.mlp("mlp.shared_experts", PROJECTIONS, f32::MAX)),
        routed: w.mlp("mlp.experts.{n}", PROJECTIONS, f32::MAX),
    };
    Box::new(moe.pooled(&mut w.resources))
}

/// The context length on the model card. Both models declare 163,840 positions, and only their names tell them apart.
fn documented_context(checkpoint: &Checkpoint) -> usize {
    let names = ["general.name", "general.basename"].map(|key| checkpoint.config().raw(key)?.as_str());
    let says_coder = |name: &str| {
        let words = Vec::from_iter(name.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_lowercase));
        // The name must be DeepSeek-Coder's: merely containing "coder" is not enough.
        ["deepseekcoder", "coderv2"].iter().any(|part| words.concat().contains(part))
            && words.iter().any(|word| word.starts_with("coder") || word.starts_with("deepseekcoder"))
    };
    let is_coder = names.into_iter().flatten().chain([checkpoint.title()]).any(says_coder);
    if is_coder { 128 << 10 } else { 32 << 10 }
}
