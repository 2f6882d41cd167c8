//! The hyperparameters of DeepSeek-V4 and V4.1, read from `config.json` or a GGUF header. `header` writes them back.

use minke_formats::{Checkpoint, Result};
use minke_graph::ops::{MAX_EXPERTS, MAX_HEAD_DIM, MAX_STREAMS};

use super::sharing::{self, CandidateConfig};
use crate::engram;
use crate::keys::{self, Key, Keys, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::yarn::Yarn;

pub(crate) const O_GROUPS: Key = Key("o_groups", "attention.output_group_count");
pub(crate) const O_RANK: Key = Key("o_lora_rank", "attention.output_lora_rank");
pub(crate) const WINDOW: Key = Key("sliding_window", "attention.sliding_window");
pub(crate) const RATIOS: Key = Key("compress_ratios", "attention.compress_ratios");
pub(crate) const COMPRESS_ROPE_BASE: Key =
    Key("compress_rope_theta|rope_parameters.compress.rope_theta", "attention.compress_rope_freq_base");
pub(crate) const INDEX_HEADS: Key = Key("index_n_heads", "attention.indexer.head_count");
pub(crate) const INDEX_DIM: Key = Key("index_head_dim", "attention.indexer.key_length");
pub(crate) const INDEX_TOP_K: Key = Key("index_topk", "attention.indexer.top_k");
pub(crate) const HASH_LAYERS: Key = Key("num_hash_layers", "hash_layer_count");
pub(crate) const ROUTED_LIMIT: Key = Key("swiglu_limit", "swiglu_clamp_exp");
pub(crate) const SHARED_LIMIT: Key = Key("swiglu_limit", "swiglu_clamp_shexp");
pub(crate) const STREAMS: Key = Key("hc_mult", "hyper_connection.count");
pub(crate) const SINKHORN_ROUNDS: Key = Key("hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations");
pub(crate) const STREAM_EPS: Key = Key("hc_eps", "hyper_connection.epsilon");
pub(crate) const ROPE_BASE: Key = Key("rope_theta|rope_parameters.main.rope_theta", "rope.freq_base");

// What transformers saves in place of the compression ratios and the number of hash-routed layers.
const LAYER_TYPES: Key = Key("layer_types", "");
const MLP_TYPES: Key = Key("mlp_layer_types", "");
const RATES: [(&str, Key); 2] = [
    ("compressed_sparse_attention", Key("compress_rates.compressed_sparse_attention", "")),
    ("heavily_compressed_attention", Key("compress_rates.heavily_compressed_attention", "")),
];

/// GGUF's `expert_gating_func` for `sqrt(softplus(x))`.
pub(crate) const SQRT_SOFTPLUS: u32 = 4;
/// The compression ratio of V4's compressed sparse attention (CSA) layers: they pool overlapping groups of positions,
/// and select among the entries with the lightning indexer. Other ratios are heavily compressed attention (HCA).
pub(crate) const CSA_RATIO: usize = 4;
/// Compression ratios are powers of two up to this, so that every KV page holds whole entries.
pub(crate) const MAX_RATIO: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Generation {
    V4,
    V41,
}

impl Generation {
    /// The value of `general.architecture` in a GGUF.
    pub fn architecture(self) -> &'static str {
        match self {
            Self::V4 => "deepseek4",
            Self::V41 => "deepseek41",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub generation: Generation,
    pub vocabulary: usize,
    pub context: usize,
    pub hidden: usize,
    pub tied: bool,
    pub norm_eps: f32,
    pub layers: Vec<LayerConfig>,

    /// The number of residual streams that hyper-connections mix (`hc_mult`).
    pub streams: usize,
    pub sinkhorn_rounds: usize,
    pub stream_eps: f32,

    pub heads: usize,
    pub head_dim: usize,
    /// The width of the queries' low-rank latent.
    pub q_rank: usize,
    /// The output projection first takes each of this many groups of heads to `o_rank` values.
    pub o_groups: usize,
    pub o_rank: usize,
    /// The sliding window, in positions.
    pub window: usize,
    pub index_heads: usize,
    pub index_dim: usize,
    /// The compressed entries that the lightning indexer selects for each row.
    pub index_top_k: usize,
    pub candidate_config: Option<CandidateConfig>,

    /// The RoPE dimensions, which are the last of each head.
    pub rope_dims: usize,
    pub rope_base: f32,
    /// The RoPE base of layers with compressed entries. `rope_base` is that of the others.
    pub compress_rope_base: f32,
    pub yarn: Option<Yarn>,

    pub experts: usize,
    /// Routed experts that a token uses in a layer.
    pub experts_per_token: usize,
    /// Shared experts, which are stored as one that is so many times as wide.
    pub shared: usize,
    pub expert_width: usize,
    pub route_scale: f32,
    /// Whether the router has a second bias, for images.
    pub image_bias: bool,

    pub engram: Option<engram::Config>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerConfig {
    /// The compression ratio: positions for each compressed KV entry. 0 where the layer has only its sliding window.
    pub ratio: usize,
    /// Whether the layer compresses its own entries. Otherwise it reads those of the nearest KV source before it
    /// (V4.1).
    pub is_kv_source: bool,
    /// Whether the layer has a lightning indexer. In V4.1, a layer without one reuses the latest indexer's selection.
    pub has_indexer: bool,
    /// Whether MoE routing is hash routing: the experts come from a table indexed by token id.
    pub hashed: bool,
    /// The SwiGLU clamp of the routed experts, or `f32::MAX` for none.
    pub routed_limit: f32,
    /// The SwiGLU clamp of the shared expert, or `f32::MAX` for none.
    pub shared_limit: f32,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint, generation: Generation) -> Result<Self> {
        let keys = Keys::new(checkpoint, generation.architecture());
        let is_v41 = generation == Generation::V41;
        keys.fixed(keys::KV_HEADS, 1u32)?;
        keys.fixed(keys::ROUTE_NORM, true)?;
        if keys.has(Key("", keys::SCORING.1)) {
            keys.fixed(keys::SCORING, SQRT_SOFTPLUS)
        } else {
            keys.fixed(keys::SCORING, "sqrtsoftplus")
        }?;

        let head_dim = keys.width(keys::HEAD_DIM, MAX_HEAD_DIM)?;
        let index_dim = keys.width(INDEX_DIM, MAX_HEAD_DIM)?;
        let heads = keys.count(keys::HEADS, 1..=MAX_HEADS)?;
        let experts = keys.count(keys::EXPERTS, 1..=MAX_EXPERTS)?;
        let o_groups = keys.count(O_GROUPS, 1..=heads)?;
        let o_rank = keys.count(O_RANK, 1..=MAX_WIDTH)?;
        keys.require(
            O_GROUPS,
            (heads * head_dim / 4).is_multiple_of(o_groups),
            "a divisor of the number of heads",
        )?;
        keys.require(O_RANK, (o_groups * o_rank).is_multiple_of(4), "a multiple of 4")?;
        // SGLang's FP8 repacking omits some keys, and relies on transformers' defaults for them.
        let defaulted =
            |key, default| if keys.is_gguf() { keys.positive(key) } else { keys.positive_or(key, default) };
        let vocabulary = keys.vocabulary()?;
        let index_top_k = keys.count(INDEX_TOP_K, 1..=1 << 16)?;
        let mut layers = LayerConfig::read(&keys, generation)?;
        let mut candidate_config = None;
        let mut engram = None;
        if is_v41 {
            candidate_config = sharing::read(&keys, &mut layers, index_top_k)?;
            engram = engram::Config::read(checkpoint, &keys, layers.len(), vocabulary)?;
        }
        Ok(Self {
            generation,
            vocabulary,
            context: keys.count(keys::CONTEXT, 1..=keys::MAX_CONTEXT)?,
            hidden: keys.width(keys::HIDDEN, MAX_WIDTH)?,
            tied: keys.tied(false)?,
            norm_eps: defaulted(keys::NORM_EPS, if is_v41 { 1e-20 } else { 1e-6 })?,
            layers,
            streams: keys.count(STREAMS, 1..=MAX_STREAMS)?,
            sinkhorn_rounds: keys.count(SINKHORN_ROUNDS, 1..=1000)?,
            stream_eps: keys.positive(STREAM_EPS)?,
            heads,
            head_dim,
            q_rank: keys.width(keys::Q_RANK, MAX_WIDTH)?,
            o_groups,
            o_rank,
            window: keys.count(WINDOW, 1..=1 << 16)?,
            index_heads: keys.count(INDEX_HEADS, 1..=MAX_HEADS)?,
            index_dim,
            index_top_k,
            candidate_config,
            rope_dims: keys.width(keys::ROPE_DIMS, head_dim.min(index_dim))?,
            rope_base: defaulted(ROPE_BASE, 10_000.0)?,
            compress_rope_base: keys.positive(COMPRESS_ROPE_BASE)?,
            yarn: Yarn::read(&keys)?,
            experts,
            experts_per_token: keys
                .count(keys::EXPERTS_PER_TOKEN, 1..=experts.min(keys::MAX_EXPERTS_PER_TOKEN))?,
            shared: keys.count(keys::SHARED, 1..=64)?,
            expert_width: keys.width(keys::EXPERT_WIDTH, MAX_WIDTH)?,
            route_scale: defaulted(keys::ROUTE_SCALE, 1.5)?,
            image_bias: super::revision::routes_images(checkpoint),
            engram,
        })
    }

    /// The RoPE frequencies of a layer with this compression ratio, for its sliding window as for its entries. Only
    /// compressed layers use YaRN, and without its magnitude factor (mscale).
    pub fn frequencies(&self, ratio: usize) -> Vec<f64> {
        let base = if ratio == 0 { self.rope_base } else { self.compress_rope_base };
        Yarn::frequencies(self.yarn.filter(|_| ratio > 0), base, self.rope_dims)
    }
}

impl LayerConfig {
    /// A layer as in V4, which shares no entries with other layers.
    pub fn new(ratio: usize, hashed: bool, [routed_limit, shared_limit]: [f32; 2]) -> Self {
        Self {
            ratio,
            is_kv_source: ratio > 0,
            has_indexer: ratio == CSA_RATIO,
            hashed,
            routed_limit,
            shared_limit,
        }
    }

    fn read(keys: &Keys, generation: Generation) -> Result<Vec<Self>> {
        let count = keys.count(keys::LAYERS, 1..=MAX_LAYERS)?;
        // The list may be longer than the model: it goes on with a ratio for each layer of the drafter.
        let ratios = if keys.has(LAYER_TYPES) && !keys.has(RATIOS) {
            Self::ratios_by_type(keys)?
        } else {
            keys.get(RATIOS)?
        };
        keys.require(RATIOS, ratios.len() >= count, &format!("a list for all {count} layers"))?;
        keys.require(RATIOS, ratios.iter().all(|&ratio| is_ratio(ratio)), &ratios_in_words())?;

        let limits = |key: Key| -> Result<Vec<f32>> {
            let given: Vec<f32> = if keys.is_gguf() || keys.has(key) { keys.get(key)? } else { vec![10.0] };
            keys.require(key, given.len() == 1 || given.len() >= count, "one number, or one for each layer")?;
            Ok(given
                .iter()
                .cycle()
                .take(count)
                .map(|&limit| if limit > 0.0 { limit } else { f32::MAX })
                .collect())
        };
        let routed = limits(ROUTED_LIMIT)?;
        // ds4's files leave the shared expert's limit out.
        let shared = if keys.has(SHARED_LIMIT) { limits(SHARED_LIMIT)? } else { routed.clone() };
        let hashed = match keys.optional::<Vec<&str>>(MLP_TYPES)? {
            Some(types) => types.iter().take_while(|kind| **kind == "hash_moe").count(),
            None if generation == Generation::V41 => keys.fixed(HASH_LAYERS, 0u32).map(|()| 0)?,
            None => keys.get(HASH_LAYERS)?,
        };
        Ok((0..count).map(|i| Self::new(ratios[i], i < hashed, [routed[i], shared[i]])).collect())
    }

    fn ratios_by_type(keys: &Keys) -> Result<Vec<usize>> {
        let ratio = |kind: &str| match RATES.iter().find(|(name, _)| *name == kind) {
            Some(&(_, rate)) => keys.get(rate),
            None => keys
                .require(LAYER_TYPES, kind == "sliding_attention", "a list of V4's three kinds of attention")
                .map(|()| 0),
        };
        keys.get::<Vec<&str>>(LAYER_TYPES)?.into_iter().map(ratio).collect()
    }
}

pub(crate) fn is_ratio(ratio: usize) -> bool {
    ratio == 0 || (ratio.is_power_of_two() && ratio <= MAX_RATIO)
}

pub(crate) fn ratios_in_words() -> String {
    format!("made of 0 and powers of two up to {MAX_RATIO}")
}
