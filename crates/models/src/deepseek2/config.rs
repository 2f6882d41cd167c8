//! DeepSeek-V2's hyperparameters, read from `config.json` or a GGUF header and written back for conversion.

use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Result};
use minke_graph::ops::{Appended, MAX_EXPERTS, MAX_HEAD_DIM};

use crate::keys::{self, Key, Keys, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::yarn::Yarn;

pub(crate) const ARCHITECTURE: &str = "deepseek2";

const KV_RANK: Key = Key("kv_lora_rank", "attention.kv_lora_rank");
const NOPE_DIMS: Key = Key("qk_nope_head_dim", "");
// In GGUFs since April 2025, the keys without `_mla` describe the cached latent and not a head.
const KEY_DIM: Key = Key("", "attention.key_length_mla|attention.key_length");
const VALUE_DIM: Key = Key("v_head_dim", "attention.value_length_mla|attention.value_length");
const DENSE_LAYERS: Key = Key("first_k_dense_replace", "leading_dense_block_count");
const MSCALE: Key = Key("rope_scaling.mscale|rope_parameters.mscale", "");
const MSCALE_ALL: Key =
    Key("rope_scaling.mscale_all_dim|rope_parameters.mscale_all_dim", "rope.scaling.yarn_log_multiplier");
/// GGUF's `expert_gating_func` for softmax.
const SOFTMAX: u32 = 1;

pub(crate) struct Config {
    pub vocabulary: usize,
    pub context: usize,
    pub hidden: usize,
    pub tied: bool,
    pub norm_eps: f32,
    pub layers: usize,

    pub heads: usize,
    /// The rank of the queries' latent. `None` for the Lite models, which project their queries directly.
    pub q_rank: Option<usize>,
    /// The width of the MLA latent.
    pub kv_rank: usize,
    /// The dimensions of a query or key head that RoPE leaves alone.
    pub nope_dims: usize,
    /// The RoPE dimensions of a query or key head.
    pub rope_dims: usize,
    pub value_dim: usize,
    pub rope_base: f32,
    pub yarn: Option<Yarn>,
    /// YaRN's magnitude factor (mscale) is `1 + slope * ln(factor)`. These are the slopes of the non-RoPE and the RoPE
    /// dimensions.
    pub mscale_slopes: [f32; 2],

    /// The number of leading layers that have a dense MLP in place of experts.
    pub dense_layers: usize,
    pub mlp_width: usize,
    pub experts: usize,
    /// Routed experts that a token uses in a layer.
    pub experts_per_token: usize,
    /// Shared experts, which are stored as one that is so many times as wide.
    pub shared: usize,
    pub expert_width: usize,
    pub route_scale: f32,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let keys = Keys::new(checkpoint, ARCHITECTURE);
        if !routes_as_lite(&keys)? || checkpoint.names().any(|name| name.ends_with("bias")) {
            let what = "biases, or the routing of a larger or later model than DeepSeek-V2-Lite";
            return Err(checkpoint.unsupported(what, "use DeepSeek-V2-Lite, Coder-V2-Lite, V4 or V4.1"));
        }
        keys.fixed(Key("hidden_act", ""), "silu")?;
        keys.fixed(Key("moe_layer_freq", ""), 1u32)?;

        let kv_rank = keys.width(KV_RANK, MAX_HEAD_DIM)?;
        let rope_dims = keys.width(keys::ROPE_DIMS, Appended::MAX_DIMS.min(kv_rank))?;
        let nope_dims = if keys.is_gguf() {
            keys.count(KEY_DIM, rope_dims + 4..=MAX_WIDTH).and(keys.width(KEY_DIM, MAX_WIDTH))? - rope_dims
        } else {
            keys.width(NOPE_DIMS, MAX_WIDTH)?
        };
        let has_q_rank =
            checkpoint.names().any(|name| name.contains("q_a_proj") || name.contains("attn_q_a"));
        let layers = keys.count(keys::LAYERS, 1..=MAX_LAYERS)?;
        let experts = keys.count(keys::EXPERTS, 1..=MAX_EXPERTS)?;
        Ok(Self {
            vocabulary: keys.vocabulary()?,
            context: keys.count(keys::CONTEXT, 1..=keys::MAX_CONTEXT)?,
            hidden: keys.width(keys::HIDDEN, MAX_WIDTH)?,
            tied: keys.tied(true)?,
            norm_eps: keys.positive(keys::NORM_EPS)?,
            layers,
            heads: keys.count(keys::HEADS, 1..=MAX_HEADS)?,
            q_rank: has_q_rank.then(|| keys.width(keys::Q_RANK, MAX_WIDTH)).transpose()?,
            kv_rank,
            nope_dims,
            rope_dims,
            value_dim: keys.width(VALUE_DIM, MAX_WIDTH)?,
            rope_base: keys.positive_or(keys::ROPE_BASE, 10_000.0)?,
            yarn: Yarn::read(&keys)?,
            mscale_slopes: mscale_slopes(&keys)?,
            dense_layers: keys.optional(DENSE_LAYERS)?.unwrap_or(0).min(layers),
            mlp_width: keys.width(keys::MLP_WIDTH, MAX_WIDTH)?,
            experts,
            experts_per_token: keys
                .count(keys::EXPERTS_PER_TOKEN, 1..=experts.min(keys::MAX_EXPERTS_PER_TOKEN))?,
            shared: keys.count(keys::SHARED, 1..=64)?,
            expert_width: keys.width(keys::EXPERT_WIDTH, MAX_WIDTH)?,
            route_scale: keys.positive_or(keys::ROUTE_SCALE, 1.0)?,
        })
    }

    /// The softmax scales of the non-RoPE and the RoPE dimensions: `mscale² / sqrt(width)`, where the width is that of
    /// a key head and not of the cached latent.
    pub fn scales(&self) -> [f32; 2] {
        let log_factor = self.yarn.map_or(0.0, |yarn| yarn.factor.max(1.0).ln());
        let width = self.nope_dims + self.rope_dims;
        self.mscale_slopes.map(|slope| (1.0 + slope * log_factor).powi(2) / (width as f32).sqrt())
    }

    /// The metadata keys to write, with the types that llama.cpp's converter gives them. `None` if the two mscale
    /// slopes differ in a way that a GGUF cannot state.
    pub fn keys(&self) -> Option<Vec<(Key, Value)>> {
        let counts = [
            (keys::LAYERS, self.layers),
            (keys::CONTEXT, self.context),
            (keys::HIDDEN, self.hidden),
            (keys::VOCABULARY, self.vocabulary),
            (keys::HEADS, self.heads),
            (keys::KV_HEADS, 1),
            (keys::Q_RANK, self.q_rank.unwrap_or(0)),
            (KV_RANK, self.kv_rank),
            (keys::HEAD_DIM, self.kv_rank + self.rope_dims),
            (keys::VALUE_LENGTH, self.kv_rank),
            (KEY_DIM, self.nope_dims + self.rope_dims),
            (VALUE_DIM, self.value_dim),
            (keys::ROPE_DIMS, self.rope_dims),
            (DENSE_LAYERS, self.dense_layers),
            (keys::MLP_WIDTH, self.mlp_width),
            (keys::EXPERTS, self.experts),
            (keys::EXPERTS_PER_TOKEN, self.experts_per_token),
            (keys::SHARED, self.shared),
            (keys::EXPERT_WIDTH, self.expert_width),
        ];
        let numbers = [
            (keys::NORM_EPS, self.norm_eps),
            (keys::ROPE_BASE, self.rope_base),
            (keys::ROUTE_SCALE, self.route_scale),
        ];
        let mut all = counts.map(|(key, count)| (key, Value::U32(count as u32))).to_vec();
        all.extend(numbers.map(|(key, number)| (key, Value::F32(number))));
        if let Some(yarn) = &self.yarn {
            all.extend(yarn.keys());
            if self.mscale_slopes != DEFAULT_MSCALE_SLOPES {
                if self.mscale_slopes[0] != self.mscale_slopes[1] {
                    return None;
                }
                all.push((MSCALE_ALL, Value::F32(self.mscale_slopes[0])));
            }
        }
        Some(all)
    }
}

/// The mscale slopes where a file states none: only the RoPE dimensions are scaled.
const DEFAULT_MSCALE_SLOPES: [f32; 2] = [0.0, 0.1];

/// Reads YaRN's mscale slopes. A GGUF has one number for both, which already includes the factor 0.1.
fn mscale_slopes(keys: &Keys) -> Result<[f32; 2]> {
    let Some(all) = keys.optional::<f32>(MSCALE_ALL)?.filter(|&all| all != 0.0) else {
        return Ok(DEFAULT_MSCALE_SLOPES);
    };
    Ok(if keys.is_gguf() { [all; 2] } else { [0.1 * all, 0.1 * keys.positive_or(MSCALE, 1.0)?] })
}

/// Whether MoE routing is V2-Lite's: a softmax over all experts, with no expert groups and no renormalisation of the
/// top k.
fn routes_as_lite(keys: &Keys) -> Result<bool> {
    let is_plain = if keys.is_gguf() {
        keys.optional::<u32>(keys::SCORING)?.is_none_or(|function| function <= SOFTMAX)
            && keys.optional::<u32>(Key("", "expert_group_count"))?.is_none_or(|groups| groups <= 1)
    } else {
        keys.optional::<&str>(keys::SCORING)?.is_none_or(|function| function == "softmax")
            && keys.optional::<&str>(Key("topk_method", ""))?.is_none_or(|method| method == "greedy")
    };
    Ok(is_plain && keys.optional(keys::ROUTE_NORM)? != Some(true))
}
