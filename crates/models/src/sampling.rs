//! A checkpoint's generation defaults: its sampling settings and its stop tokens.

use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Container, Metadata, Result};

use crate::Revision;

/// How a token is sampled from logits. The filters apply in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// Divides the logits; 0 is greedy decoding, which always takes the argmax.
    pub temperature: f32,
    /// Keeps this many tokens; 0 keeps all.
    pub top_k: usize,
    /// Keeps the fewest tokens that reach this probability together.
    pub top_p: f32,
    /// Drops tokens whose probability is below this fraction of the highest probability.
    pub min_p: f32,
}

impl Sampling {
    /// Greedy decoding: always the argmax.
    pub const GREEDY: Self = Self::at(0.0);

    /// The model's whole distribution at a temperature.
    pub const fn at(temperature: f32) -> Self {
        Self { temperature, top_k: 0, top_p: 1.0, min_p: 0.0 }
    }

    /// DeepSeek runs V4's 0731 release at a top-p of 0.95, though its files still have the April release's settings.
    #[doc(hidden)]
    pub fn for_release(self, revision: Option<Revision>) -> Self {
        if revision == Some(Revision::July) && self == Self::at(1.0) {
            Self { top_p: 0.95, ..self }
        } else {
            self
        }
    }

    /// The checkpoint's settings, or the family's where it has none.
    pub(crate) fn of(checkpoint: &Checkpoint, family: Self) -> Result<Self> {
        if checkpoint.container() == Container::Gguf {
            let names = ["temp", "top_k", "top_p", "min_p"].map(|name| format!("general.sampling.{name}"));
            let any = names.iter().any(|name| checkpoint.config().raw(name).is_some());
            return if any { Self::read(checkpoint.config(), &names) } else { Ok(family) };
        }
        let keys = checkpoint.sidecar_keys("generation_config.json")?;
        match keys.optional("do_sample")? {
            Some(true) => Self::read(&keys, &["temperature", "top_k", "top_p", "min_p"].map(str::to_owned)),
            Some(false) => Ok(Self::GREEDY),
            None => Ok(family),
        }
    }

    pub(crate) fn to_gguf(self) -> Vec<(String, Value)> {
        let top_k = Value::I32(self.top_k.try_into().unwrap_or(0));
        let all = [
            ("temp", Value::F32(self.temperature)),
            ("top_k", top_k),
            ("top_p", Value::F32(self.top_p)),
            ("min_p", Value::F32(self.min_p)),
        ];
        // Greedy settings are not written: they only mean that the checkpoint has none, and other programs have their
        // own default.
        all.into_iter()
            .filter(|_| self.temperature > 0.0)
            .map(|(name, value)| (format!("general.sampling.{name}"), value))
            .collect()
    }

    fn read(keys: &Metadata, [temperature, top_k, top_p, min_p]: &[String; 4]) -> Result<Self> {
        let number = |key: &str, default: f32, max: f32| match keys.optional(key)?.unwrap_or(default) {
            value if (0.0..=max).contains(&value) => Ok(value),
            _ => Err(keys.bad(key, format!("from 0 to {max}"))),
        };
        Ok(Self {
            temperature: number(temperature, 1.0, 100.0)?,
            // Some files say -1 for no limit.
            top_k: keys.optional::<f32>(top_k)?.unwrap_or(0.0) as usize,
            top_p: number(top_p, 1.0, 1.0)?,
            min_p: number(min_p, 0.0, 1.0)?,
        })
    }
}

/// Every end-of-text and end-of-turn token that the checkpoint names.
pub(crate) fn stop_tokens(checkpoint: &Checkpoint) -> Result<Vec<u32>> {
    let generation = checkpoint.sidecar_keys("generation_config.json")?;
    let mut tokens: Vec<u32> = generation.optional("eos_token_id")?.unwrap_or_default();
    for key in [
        "eos_token_id",
        "tokenizer.ggml.eos_token_id",
        "tokenizer.ggml.eot_token_id",
        "tokenizer.ggml.eom_token_id",
    ] {
        tokens.extend(checkpoint.config().optional::<Vec<u32>>(key)?.unwrap_or_default());
    }
    tokens.sort_unstable();
    tokens.dedup();
    Ok(tokens)
}
