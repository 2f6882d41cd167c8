//! RoPE in the Llama-style decoders: plain, or with linear, YaRN or Llama 3's scaling.

use std::f64::consts::TAU;

use minke_formats::{Checkpoint, Result, Tensor};

use super::architecture::Architecture;
use crate::keys::{self, Key, Keys, MAX_CONTEXT};
use crate::rope::{Scaling, Supported};
use crate::yarn::Yarn;

/// The tensor in which a GGUF holds Llama 3's RoPE scaling: a divisor for each frequency.
pub(super) const DIVISORS: &str = "rope_freqs.weight";
/// A GGUF's factor on RoPE's cosines and sines, on top of YaRN's.
pub(super) const ATTENTION_FACTOR: Key = Key("", "rope.scaling.attn_factor");

// DeepSeek-R1-0528-Qwen3-8B has `attn_factor` in its config and `yarn_attn_factor` in its GGUFs. Neither has an effect in
// `transformers` or llama.cpp, so neither has one here.
const IN_JSON: Supported =
    Supported { kinds: &["linear", "yarn", "llama3"], parameters: &["attention_factor", "attn_factor"] };
const IN_GGUF: Supported =
    Supported { kinds: &["linear", "yarn"], parameters: &["attn_factor", "yarn_attn_factor"] };

pub(crate) struct RopeConfig {
    pub base: f32,
    /// Linear scaling (position interpolation) divides every frequency by this.
    pub linear: Option<f32>,
    pub yarn: Option<Yarn>,
    /// Llama 3's scaling, as a divisor for each frequency.
    pub divisors: Option<Vec<f32>>,
    /// Multiplies the cosines and sines, and so both queries and keys. YaRN calls it mscale.
    pub attention_factor: f32,
    /// The inverse frequencies after all scaling, in radians per position.
    pub frequencies: Vec<f64>,
}

impl RopeConfig {
    /// `context` is the context length that the checkpoint declares.
    pub fn read(
        checkpoint: &Checkpoint,
        keys: &Keys,
        architecture: Architecture,
        head_dim: usize,
        context: usize,
    ) -> Result<Self> {
        keys.fixed(Key("", "rope.dimension_count"), head_dim)?;
        for name in [
            "partial_rotary_factor",
            "rope_parameters.partial_rotary_factor",
            "rope_scaling.partial_rotary_factor",
        ] {
            keys.fixed(Key(name, ""), 1.0f32)?;
        }
        let base = keys.positive_or(keys::ROPE_BASE, architecture.default_rope_base)?;
        let scaling = keys.rope_scaling(if keys.is_gguf() { IN_GGUF } else { IN_JSON })?;
        let of_kind = |kind: &str| scaling.as_ref().filter(|scaling| scaling.kind == kind);

        let linear = of_kind("linear").map(|scaling| scaling.positive("factor")).transpose()?;
        let yarn = of_kind("yarn").map(|scaling| read_yarn(scaling, keys, context)).transpose()?;
        let mut attention_factor = match of_kind("yarn").zip(yarn) {
            Some((scaling, yarn)) => yarn_attention_factor(scaling, yarn)?,
            None => 1.0,
        };
        if keys.is_gguf() {
            attention_factor *= keys.positive_or(ATTENTION_FACTOR, 1.0)?;
        }

        let mut frequencies = Yarn::frequencies(yarn, base, head_dim);
        for frequency in &mut frequencies {
            *frequency /= f64::from(linear.unwrap_or(1.0));
        }
        let divisors = match of_kind("llama3") {
            Some(scaling) => Some(scale_as_llama3(scaling, &mut frequencies)?),
            None if keys.is_gguf() && checkpoint.has(DIVISORS) => {
                Some(divide(checkpoint.tensor(DIVISORS)?, &mut frequencies)?)
            }
            None => None,
        };
        Ok(Self { base, linear, yarn, divisors, attention_factor, frequencies })
    }

    /// The context length that YaRN reaches, or 0 without it. Qwen's model cards have users add YaRN to `config.json`, and
    /// leave `max_position_embeddings` as it was.
    pub fn extended_context(&self) -> usize {
        self.yarn.map_or(0, |yarn| ((yarn.context as f64 * f64::from(yarn.factor)) as usize).min(MAX_CONTEXT))
    }
}

fn read_yarn(scaling: &Scaling, keys: &Keys, context: usize) -> Result<Yarn> {
    let [original, fast, slow] = if keys.is_gguf() {
        ["original_context_length", "yarn_beta_fast", "yarn_beta_slow"]
    } else {
        ["original_max_position_embeddings", "beta_fast", "beta_slow"]
    };
    Ok(Yarn {
        factor: scaling.positive("factor")?,
        context: scaling.optional(original)?.map_or(context, |original| original as usize),
        beta_fast: scaling.optional(fast)?.unwrap_or(Yarn::BETA_FAST),
        beta_slow: scaling.optional(slow)?.unwrap_or(Yarn::BETA_SLOW),
    })
}

fn yarn_attention_factor(scaling: &Scaling, yarn: Yarn) -> Result<f32> {
    if let Some(factor) = scaling.optional("attention_factor")? {
        return Ok(factor);
    }
    Ok(match scaling.optional("mscale")?.zip(scaling.optional("mscale_all_dim")?) {
        Some((mscale, all_dims)) => yarn.mscale(mscale) / yarn.mscale(all_dims),
        None => yarn.mscale(1.0),
    })
}

/// Llama 3's scaling keeps the frequencies that make many rotations over the original context, and divides the low ones.
/// Returns the divisors.
fn scale_as_llama3(scaling: &Scaling, frequencies: &mut [f64]) -> Result<Vec<f32>> {
    let number = |name| scaling.positive(name).map(f64::from);
    let factor = number("factor")?;
    let context = number("original_max_position_embeddings")?;
    let low = number("low_freq_factor")?;
    let high = number("high_freq_factor")?;
    let mut divisors = Vec::new();
    for frequency in frequencies {
        let plain = *frequency;
        let kept = ((context * plain / TAU - low) / (high - low)).clamp(0.0, 1.0);
        *frequency *= kept + (1.0 - kept) / factor;
        divisors.push((plain / *frequency) as f32);
    }
    Ok(divisors)
}

/// Divides the frequencies by a GGUF's tensor of divisors, and returns those.
fn divide(tensor: &Tensor, frequencies: &mut [f64]) -> Result<Vec<f32>> {
    if tensor.shape() != [frequencies.len()] {
        let pairs = frequencies.len();
        return Err(tensor.bad(format!("has the shape {:?}, but a head has {pairs} pairs", tensor.shape())));
    }
    let divisors = tensor.to_f32();
    for (frequency, &divisor) in frequencies.iter_mut().zip(&divisors) {
        *frequency /= f64::from(divisor);
    }
    Ok(divisors)
}
