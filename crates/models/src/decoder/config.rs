//! A Llama-style decoder's hyperparameters, read from `config.json` or a GGUF header.

use minke_formats::{Checkpoint, Result};
use minke_graph::Pairing;
use minke_graph::ops::{MAX_EXPERTS, MAX_HEAD_DIM};

use super::architecture::{Architecture, Biases, Routing, Sliding};
use super::rope::RopeConfig;
use crate::keys::{self, Key, Keys, MAX_CONTEXT, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::residual::Multipliers;

pub(super) const EXPERTS: Key = Key("num_experts|num_local_experts", "expert_count");
pub(super) const EMBEDDING_MULTIPLIER: Key = Key("embedding_multiplier", "embedding_scale");
pub(super) const ATTENTION_MULTIPLIER: Key = Key("attention_multiplier", "attention.scale");
pub(super) const RESIDUAL_MULTIPLIER: Key = Key("residual_multiplier", "residual_scale");
pub(super) const LOGITS_DIVISOR: Key = Key("logits_scaling", "logit_scale");
pub(super) const WINDOW: Key = Key("sliding_window", "attention.sliding_window");
pub(super) const WINDOW_PATTERN: Key = Key("", "attention.sliding_window_pattern");
const LAYER_TYPES: Key = Key("layer_types", "");

pub(crate) struct Config {
    pub architecture: Architecture,
    pub vocabulary: usize,
    pub context: usize,
    pub hidden: usize,
    pub tied: bool,
    pub norm_eps: f32,
    pub heads: usize,
    /// Fewer than `heads` with grouped-query attention (GQA).
    pub kv_heads: usize,
    pub head_dim: usize,
    pub has_qkv_biases: bool,
    pub has_output_bias: bool,
    /// The softmax scale, if it is not `1 / sqrt(head_dim)`.
    pub attention_multiplier: Option<f32>,
    pub multipliers: Multipliers,
    pub rope: RopeConfig,
    pub pairing: Pairing,
    /// The width of the dense MLPs.
    pub mlp_width: usize,
    pub layers: Vec<Layer>,
}

/// What may differ from one layer to the next.
#[derive(Clone, Copy)]
pub(crate) struct Layer {
    /// The positions that a token attends to, its own included. `None` is full attention.
    pub window: Option<usize>,
    /// `None` for a layer with a dense MLP.
    pub moe: Option<MoeConfig>,
}

#[derive(Clone, Copy)]
pub(crate) struct MoeConfig {
    pub experts: usize,
    pub experts_per_token: usize,
    pub expert_width: usize,
    /// Whether the selected experts' weights are made to sum to 1.
    pub normalise: bool,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint, architecture: Architecture) -> Result<Self> {
        let keys = Keys::new(checkpoint, architecture.gguf_name);
        refuse_unsupported(&keys, architecture)?;

        let hidden = keys.width(keys::HIDDEN, MAX_WIDTH)?;
        let heads = keys.count(keys::HEADS, 1..=MAX_HEADS)?;
        let kv_heads = if keys.has(keys::KV_HEADS) { keys.count(keys::KV_HEADS, 1..=heads)? } else { heads };
        keys.require(keys::KV_HEADS, heads.is_multiple_of(kv_heads), "a divisor of the number of heads")?;
        let default_head_dim = architecture.default_head_dim.filter(|_| !keys.is_gguf());
        let head_dim = keys.optional(keys::HEAD_DIM)?.or(default_head_dim).unwrap_or(hidden / heads);
        let fits = (8..=MAX_HEAD_DIM).contains(&head_dim) && head_dim.is_multiple_of(8);
        keys.require(keys::HEAD_DIM, fits, &format!("a multiple of 8 up to {MAX_HEAD_DIM}"))?;

        let declared_context = keys.count(keys::CONTEXT, 1..=MAX_CONTEXT)?;
        let rope = RopeConfig::read(checkpoint, &keys, architecture, head_dim, declared_context)?;
        let layer_count = keys.count(keys::LAYERS, 1..=MAX_LAYERS)?;
        let windows = windows(&keys, architecture, layer_count)?;
        let moes = moes(&keys, architecture, layer_count)?;
        let [has_qkv_biases, has_output_bias] = biases(checkpoint, &keys, architecture)?;
        // llama.cpp reads a multiplier of 0 as none.
        let multiplier = |key: Key| -> Result<Option<f32>> {
            let is_set = architecture.has_multipliers
                && keys.optional(key)?.is_some_and(|value: f32| value != 0.0 || !keys.is_gguf());
            is_set.then(|| keys.positive(key)).transpose()
        };
        // Without the key, `transformers` does not scale Granite's attention logits at all.
        let default_attention_multiplier = (architecture.has_multipliers && !keys.is_gguf()).then_some(1.0);
        Ok(Self {
            architecture,
            vocabulary: keys.vocabulary()?,
            context: declared_context.max(rope.extended_context()),
            hidden,
            tied: keys.tied(true)?,
            norm_eps: keys.positive(keys::NORM_EPS)?,
            heads,
            kv_heads,
            head_dim,
            has_qkv_biases,
            has_output_bias,
            attention_multiplier: multiplier(ATTENTION_MULTIPLIER)?.or(default_attention_multiplier),
            multipliers: Multipliers {
                embedding: multiplier(EMBEDDING_MULTIPLIER)?.unwrap_or(1.0),
                residual: multiplier(RESIDUAL_MULTIPLIER)?.unwrap_or(1.0),
                logits_divisor: multiplier(LOGITS_DIVISOR)?.unwrap_or(1.0),
            },
            rope,
            pairing: if keys.is_gguf() && architecture.is_permuted_in_gguf {
                Pairing::Adjacent
            } else {
                Pairing::Halves
            },
            mlp_width: keys.width(keys::MLP_WIDTH, MAX_WIDTH)?,
            layers: windows.into_iter().zip(moes).map(|(window, moe)| Layer { window, moe }).collect(),
        })
    }

    /// The mixture of experts, if any layer has one.
    pub fn moe(&self) -> Option<MoeConfig> {
        self.layers.iter().find_map(|layer| layer.moe)
    }

    /// The factor on the attention logits beyond `1 / sqrt(head_dim)`. RoPE's attention factor is on queries and on keys.
    pub fn logit_scale(&self) -> f32 {
        let multiplier = self.attention_multiplier.map_or(1.0, |scale| scale * (self.head_dim as f32).sqrt());
        multiplier * self.rope.attention_factor.powi(2)
    }
}

/// Refuses each setting that changes the maths in `transformers` or llama.cpp, and that minke lacks.
fn refuse_unsupported(keys: &Keys, architecture: Architecture) -> Result<()> {
    keys.fixed(Key("hidden_act", "hidden_activation"), "silu")?;
    keys.fixed(Key("mlp_bias", ""), false)?;
    keys.fixed(Key("is_causal", "attention.causal"), true)?;
    keys.fixed(Key("use_bidirectional_attention", ""), false)?;
    keys.fixed(Key("", "attention.max_alibi_bias"), 0.0f32)?;
    keys.fixed(
        Key("shared_expert_intermediate_size|shared_intermediate_size", "expert_shared_feed_forward_length"),
        0u32,
    )?;
    keys.fixed(Key("", "expert_weights_scale"), 1.0f32)?;
    if architecture.has_multipliers {
        // In a Granite GGUF, this key turns RoPE off.
        keys.fixed(Key("", "rope.scaling.finetuned"), true)?;
    } else {
        keys.fixed(Key("", ATTENTION_MULTIPLIER.1), 0.0f32)?;
    }
    if architecture.routing.is_none() {
        keys.fixed(EXPERTS, 0u32)?;
    }
    Ok(())
}

/// Whether query, key and value have biases, and whether attention's output has one.
fn biases(checkpoint: &Checkpoint, keys: &Keys, architecture: Architecture) -> Result<[bool; 2]> {
    if keys.is_gguf() {
        return Ok(["blk.0.attn_q.bias", "blk.0.attn_output.bias"].map(|name| checkpoint.has(name)));
    }
    Ok(match architecture.biases {
        Biases::Never => [false; 2],
        Biases::Qkv => [true, false],
        Biases::Configured => [keys.optional(Key("attention_bias", ""))?.unwrap_or(false); 2],
    })
}

/// Each layer's sliding window.
fn windows(keys: &Keys, architecture: Architecture, layers: usize) -> Result<Vec<Option<usize>>> {
    let is_enabled = match architecture.sliding {
        _ if keys.is_gguf() => keys.optional(WINDOW)?.is_some_and(|window: usize| window > 0),
        Sliding::Never => false,
        Sliding::All => true,
        Sliding::AllIfEnabled | Sliding::LaterIfEnabled => {
            keys.optional(Key("use_sliding_window", ""))? == Some(true)
        }
    };
    let window = match is_enabled && !keys.is_null(WINDOW) {
        true if keys.has(WINDOW) => Some(keys.count(WINDOW, 1..=MAX_CONTEXT)?),
        true => architecture.default_window,
        false => None,
    };
    let Some(window) = window else { return Ok(vec![None; layers]) };
    let per_layer = format!("a list of {layers} items");
    let slides = if keys.is_gguf() {
        let slides = keys.optional(WINDOW_PATTERN)?.unwrap_or(vec![true; layers]);
        keys.require(WINDOW_PATTERN, slides.len() == layers, &per_layer)?;
        slides
    } else if architecture.routing.is_none()
        && let Some(types) = keys.optional::<Vec<&str>>(LAYER_TYPES)?
    {
        let are_known = types.iter().all(|kind| ["full_attention", "sliding_attention"].contains(kind));
        let expected = format!("{per_layer}, each full_attention or sliding_attention");
        keys.require(LAYER_TYPES, are_known && types.len() == layers, &expected)?;
        types.iter().map(|&kind| kind == "sliding_attention").collect()
    } else if architecture.sliding == Sliding::LaterIfEnabled {
        let first = keys.optional(Key("max_window_layers", ""))?.unwrap_or(28);
        (0..layers).map(|layer| layer >= first).collect()
    } else {
        vec![true; layers]
    };
    Ok(slides.into_iter().map(|slides| slides.then_some(window)).collect())
}

/// Each layer's mixture of experts.
fn moes(keys: &Keys, architecture: Architecture, layers: usize) -> Result<Vec<Option<MoeConfig>>> {
    let Some(routing) = architecture.routing else { return Ok(vec![None; layers]) };
    let experts = keys.count(EXPERTS, 1..=MAX_EXPERTS)?;
    let moe = MoeConfig {
        experts,
        experts_per_token: keys
            .count(keys::EXPERTS_PER_TOKEN, 1..=experts.min(keys::MAX_EXPERTS_PER_TOKEN))?,
        expert_width: match routing {
            Routing::SoftmaxThenTopK => keys.width(keys::EXPERT_WIDTH, MAX_WIDTH)?,
            Routing::TopKThenSoftmax => keys.width(keys::MLP_WIDTH, MAX_WIDTH)?,
        },
        normalise: match routing {
            // Where the key is absent, llama.cpp normalises and `transformers` does not.
            Routing::SoftmaxThenTopK => keys.optional(keys::ROUTE_NORM)?.unwrap_or(keys.is_gguf()),
            Routing::TopKThenSoftmax => true,
        },
    };

    let dense_layers: Vec<usize> = keys.optional(Key("mlp_only_layers", ""))?.unwrap_or_default();
    let sparse_step = Key("decoder_sparse_step", "");
    let sparse_step = if keys.has(sparse_step) { keys.count(sparse_step, 1..=MAX_LAYERS)? } else { 1 };
    let is_sparse = |layer: usize| match routing {
        Routing::SoftmaxThenTopK => !dense_layers.contains(&layer) && (layer + 1).is_multiple_of(sparse_step),
        Routing::TopKThenSoftmax => true,
    };
    Ok((0..layers).map(|layer| is_sparse(layer).then_some(moe)).collect())
}
