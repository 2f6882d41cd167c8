//! Llama's hyperparameters, read from `config.json` or a GGUF header and written back for conversion.

use std::f64::consts::TAU;

use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Result, Tensor};
use minke_graph::Pairing;
use minke_graph::ops::MAX_HEAD_DIM;

use crate::keys::{self, Key, Keys, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};

/// The tensor in which a GGUF holds Llama 3's RoPE scaling: a divisor for each frequency.
pub(crate) const DIVISORS: &str = "rope_freqs.weight";

pub(crate) struct Config {
    pub vocabulary: usize,
    pub context: usize,
    pub hidden: usize,
    pub tied: bool,
    pub norm_eps: f32,
    pub layers: usize,
    pub heads: usize,
    /// Fewer than `heads` with grouped-query attention (GQA).
    pub kv_heads: usize,
    pub head_dim: usize,
    pub mlp_width: usize,
    pub rope_base: f32,
    /// RoPE's inverse frequencies after any scaling, in radians per position.
    pub frequencies: Vec<f64>,
    pub pairing: Pairing,
}

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let keys = Keys::new(checkpoint, "llama");
        keys.fixed(Key("hidden_act", "hidden_act"), "silu")?;
        keys.fixed(Key("num_local_experts", "expert_count"), 0u32)?;
        if checkpoint.names().any(|name| name.ends_with(".bias")) {
            return Err(checkpoint.unsupported("a Llama with biases", "use one without"));
        }

        let hidden = keys.width(keys::HIDDEN, MAX_WIDTH)?;
        let heads = keys.count(keys::HEADS, 1..=MAX_HEADS)?;
        let kv_heads = if keys.has(keys::KV_HEADS) { keys.count(keys::KV_HEADS, 1..=heads)? } else { heads };
        keys.require(keys::KV_HEADS, heads.is_multiple_of(kv_heads), "a divisor of the number of heads")?;
        let head_dim = keys.optional(keys::HEAD_DIM)?.unwrap_or(hidden / heads);
        let fits = (8..=MAX_HEAD_DIM).contains(&head_dim) && head_dim.is_multiple_of(8);
        keys.require(keys::HEAD_DIM, fits, &format!("a multiple of 8 up to {MAX_HEAD_DIM}"))?;
        let rope_base = keys.positive_or(keys::ROPE_BASE, DEFAULT_BASE)?;
        let plain = keys::frequencies(rope_base, head_dim);
        Ok(Self {
            vocabulary: keys.vocabulary()?,
            context: keys.count(keys::CONTEXT, 1..=keys::MAX_CONTEXT)?,
            hidden,
            tied: keys.tied(true)?,
            norm_eps: keys.positive(keys::NORM_EPS)?,
            layers: keys.count(keys::LAYERS, 1..=MAX_LAYERS)?,
            heads,
            kv_heads,
            head_dim,
            mlp_width: keys.width(keys::MLP_WIDTH, MAX_WIDTH)?,
            rope_base,
            frequencies: if keys.is_gguf() {
                gguf_rope(checkpoint, &keys, plain)
            } else {
                json_rope(checkpoint, &keys, plain)
            }?,
            // llama.cpp's converter permutes the rows of the query and key matrices.
            pairing: if keys.is_gguf() { Pairing::Adjacent } else { Pairing::Halves },
        })
    }

    /// The metadata keys to write, with the types that llama.cpp's converter gives them.
    pub fn keys(&self) -> Vec<(Key, Value)> {
        let counts = [
            (keys::LAYERS, self.layers),
            (keys::CONTEXT, self.context),
            (keys::HIDDEN, self.hidden),
            (keys::VOCABULARY, self.vocabulary),
            (keys::MLP_WIDTH, self.mlp_width),
            (keys::HEADS, self.heads),
            (keys::KV_HEADS, self.kv_heads),
            (keys::HEAD_DIM, self.head_dim),
            (keys::VALUE_LENGTH, self.head_dim),
            (Key("", "rope.dimension_count"), self.head_dim),
        ];
        let numbers =
            [(keys::NORM_EPS, Value::F32(self.norm_eps)), (keys::ROPE_BASE, Value::F32(self.rope_base))];
        counts.map(|(key, count)| (key, Value::U32(count as u32))).into_iter().chain(numbers).collect()
    }

    /// The tensor that a GGUF needs if the frequencies are scaled.
    pub fn divisors(&self) -> Option<Tensor> {
        let plain = keys::frequencies(self.rope_base, self.head_dim);
        let divisors: Vec<_> =
            plain.iter().zip(&self.frequencies).map(|(plain, scaled)| (plain / scaled) as f32).collect();
        (plain != self.frequencies).then(|| Tensor::from_f32(DIVISORS, &[divisors.len()], &divisors))
    }
}

const DEFAULT_BASE: f32 = 10_000.0;

fn gguf_rope(checkpoint: &Checkpoint, keys: &Keys, plain: Vec<f64>) -> Result<Vec<f64>> {
    // A GGUF states Llama 3's RoPE scaling only as a tensor, so any scaling type in its header is another kind.
    keys.rope_scaling("none")?;
    keys.fixed(Key("", "rope.dimension_count"), 2 * plain.len())?;
    if !checkpoint.has(DIVISORS) {
        return Ok(plain);
    }
    let divisors = checkpoint.tensor(DIVISORS)?;
    if divisors.shape() != [plain.len()] {
        return Err(divisors.bad(format!(
            "has the shape {:?}, but a head has {} pairs",
            divisors.shape(),
            plain.len()
        )));
    }
    Ok(plain.iter().zip(divisors.to_f32()).map(|(plain, divisor)| plain / f64::from(divisor)).collect())
}

fn json_rope(checkpoint: &Checkpoint, keys: &Keys, plain: Vec<f64>) -> Result<Vec<f64>> {
    let scaling = keys.rope_scaling("llama3")?;
    for name in [
        "partial_rotary_factor",
        "rope_parameters.partial_rotary_factor",
        "rope_scaling.partial_rotary_factor",
    ] {
        keys.fixed(Key(name, ""), 1.0f32)?;
    }
    let Some(object) = scaling else { return Ok(plain) };
    let number = |name| checkpoint.config().get::<f32>(&format!("{object}.{name}")).map(f64::from);
    let factor = number("factor")?;
    let context = number("original_max_position_embeddings")?;
    let low = number("low_freq_factor")?;
    let high = number("high_freq_factor")?;
    // Llama 3's scaling keeps the frequencies that make many rotations over the original context, and divides the low
    // ones.
    let kept = |frequency: f64| ((context * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
    Ok(plain.iter().map(|&plain| plain * (kept(plain) + (1.0 - kept(plain)) / factor)).collect())
}
