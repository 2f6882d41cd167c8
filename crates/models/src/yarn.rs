//! YaRN, the RoPE scaling that extends the context: low frequencies are divided by a factor, high ones are kept, and a
//! linear ramp joins the two.

use std::f64::consts::TAU;

use minke_formats::Result;
use minke_formats::gguf::Value;

use crate::keys::{self, Key, Keys};
use crate::rope::Supported;

/// transformers 5 moved `rope_scaling` under `rope_parameters`.
macro_rules! yarn_key {
    ($json:literal, $gguf:literal) => {
        Key(
            concat!("rope_scaling.", $json, "|rope_parameters.compress.", $json, "|rope_parameters.", $json),
            concat!("rope.scaling.", $gguf),
        )
    };
}
const TYPE: Key = yarn_key!("type", "type");
const FACTOR: Key = yarn_key!("factor", "factor");
const CONTEXT: Key = yarn_key!("original_max_position_embeddings", "original_context_length");
const FAST: Key = yarn_key!("beta_fast", "yarn_beta_fast");
const SLOW: Key = yarn_key!("beta_slow", "yarn_beta_slow");

#[derive(Clone, Copy, Debug)]
pub(crate) struct Yarn {
    /// How many times longer the extended context is.
    pub factor: f32,
    /// The context length before the extension, in tokens.
    pub context: usize,
    /// A pair of dimensions that makes more rotations than this over `context` is not scaled.
    pub beta_fast: f32,
    /// A pair of dimensions that makes fewer rotations than this over `context` is scaled in full.
    pub beta_slow: f32,
}

impl Yarn {
    pub const BETA_FAST: f32 = 32.0;
    pub const BETA_SLOW: f32 = 1.0;

    /// Reads the RoPE scaling of a DeepSeek model, which can only be YaRN.
    pub fn read(keys: &Keys) -> Result<Option<Self>> {
        if keys.rope_scaling(Supported { kinds: &["yarn"], parameters: &[] })?.is_none() {
            return Ok(None);
        }
        Ok(Some(Self {
            factor: keys.positive(FACTOR)?,
            context: keys.count(CONTEXT, 1..=keys::MAX_CONTEXT)?,
            beta_fast: keys.positive_or(FAST, Self::BETA_FAST)?,
            beta_slow: keys.positive_or(SLOW, Self::BETA_SLOW)?,
        }))
    }

    /// The factor on RoPE's cosines and sines that makes up for the longer context. The paper's `weight` is 1.
    pub fn mscale(&self, weight: f32) -> f32 {
        1.0 + 0.1 * weight * self.factor.max(1.0).ln()
    }

    /// The metadata keys to write, with the types that llama.cpp's converter gives them.
    pub fn keys(&self) -> [(Key, Value); 5] {
        [
            (TYPE, Value::String("yarn".to_owned())),
            (FACTOR, Value::F32(self.factor)),
            (CONTEXT, Value::U32(self.context as u32)),
            (FAST, Value::F32(self.beta_fast)),
            (SLOW, Value::F32(self.beta_slow)),
        ]
    }

    /// RoPE's inverse frequencies, scaled by `yarn` if there is one: radians per position for each pair of dimensions.
    pub fn frequencies(yarn: Option<Self>, base: f32, dims: usize) -> Vec<f64> {
        let plain = keys::frequencies(base, dims);
        let Some(yarn) = yarn else { return plain };

        // The fractional index of the pair that makes this many rotations over the original context.
        let dims = dims as f64;
        let pair = |turns: f32| {
            dims * (yarn.context as f64 / (TAU * f64::from(turns))).ln() / (2.0 * f64::from(base).ln())
        };
        let low = pair(yarn.beta_fast).floor().max(0.0);
        let high = pair(yarn.beta_slow).ceil().min(dims - 1.0);
        let ramp =
            |k: usize| ((k as f64 - low) / if high == low { 1e-3 } else { high - low }).clamp(0.0, 1.0);
        plain
            .iter()
            .enumerate()
            .map(|(k, plain)| plain * (1.0 - ramp(k) + ramp(k) / f64::from(yarn.factor)))
            .collect()
    }
}
