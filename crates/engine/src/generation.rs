use minke_models::Sampling;

use crate::Result;
use crate::error::within;

const MAX_LOGPROBS: f32 = 20.0;

/// How to continue a prompt. Bias and penalties apply first, then `sampling`, then XTC.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generation {
    /// Temperature and filters.
    pub sampling: Sampling,
    /// Applies the filters at temperature 1, and the temperature to what they leave, as llama.cpp does.
    pub temperature_last: bool,
    /// With the position, this decides every draw.
    pub seed: u64,
    /// Without a limit, the answer may fill the context.
    pub max_tokens: Option<usize>,
    /// Treats stop tokens as any others, and turns the loop guard off.
    pub ignore_eos: bool,
    /// Ends an answer whose last 2,048 tokens or more are exact repeats, further than any in the prompt.
    pub loop_guard: bool,
    /// Added to these tokens' logits. Minus infinity bans one.
    pub logit_bias: Vec<(u32, f32)>,
    /// Against tokens that have come before.
    pub penalties: Penalties,
    /// Against phrases that have.
    pub dry: Dry,
    /// Against the likeliest tokens.
    pub xtc: Xtc,
    /// Reports each token's probability, and those of so many of the likeliest, up to 20.
    pub logprobs: Option<usize>,
}

/// Penalties on single tokens. By default there is none: they corrupt paths and code.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Penalties {
    /// Divides the positive logits of tokens in the window, and multiplies the negative ones.
    pub repeat: f32,
    /// That window: the last so many tokens of prompt and answer.
    pub repeat_window: usize,
    /// Taken once from each token that the answer has.
    pub presence: f32,
    /// Taken for each time that the answer has it.
    pub frequency: f32,
}

/// "Don't repeat yourself": a token that would extend a repeat of n tokens loses `multiplier * base^(n - allowed)`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Dry {
    /// 0 turns it off.
    pub multiplier: f32,
    /// How fast it grows.
    pub base: f32,
    /// Shorter repeats cost nothing.
    pub allowed: usize,
    /// Repeats are looked for in the last so many tokens.
    pub window: usize,
}

/// "Exclude top choices": now and then, of the tokens that reach a threshold, only the least likely stays.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Xtc {
    /// How often; 0 turns it off.
    pub probability: f32,
    /// A probability.
    pub threshold: f32,
}

impl Generation {
    /// With seed 0, no limit and no penalty.
    pub fn new(sampling: Sampling) -> Self {
        Self {
            sampling,
            temperature_last: false,
            seed: 0,
            max_tokens: None,
            ignore_eos: false,
            loop_guard: true,
            logit_bias: Vec::new(),
            penalties: Penalties { repeat: 1.0, repeat_window: 64, presence: 0.0, frequency: 0.0 },
            dry: Dry { multiplier: 0.0, base: 1.75, allowed: 2, window: usize::MAX },
            xtc: Xtc { probability: 0.0, threshold: 0.1 },
            logprobs: None,
        }
    }

    /// Checks it as the engine will.
    #[doc(hidden)]
    pub fn check(&self, vocabulary: usize) -> Result<()> {
        let Self { sampling, penalties, dry, xtc, .. } = self;
        let ranges = [
            ("--temp", sampling.temperature, 0.0, 100.0),
            ("--top-p", sampling.top_p, 0.0, 1.0),
            ("--min-p", sampling.min_p, 0.0, 1.0),
            ("--repeat-penalty", penalties.repeat, 0.125, 100.0),
            ("--presence-penalty", penalties.presence, -100.0, 100.0),
            ("--frequency-penalty", penalties.frequency, -100.0, 100.0),
            ("--dry-multiplier", dry.multiplier, 0.0, 100.0),
            ("--dry-base", dry.base, 1.0, 100.0),
            ("--dry-allowed-length", dry.allowed as f32, 1.0, 64.0),
            ("--xtc-probability", xtc.probability, 0.0, 1.0),
            ("--xtc-threshold", xtc.threshold, 0.0, 1.0),
            ("--logprobs", self.logprobs.unwrap_or(0) as f32, 0.0, MAX_LOGPROBS),
        ];
        ranges.into_iter().try_for_each(|(name, value, min, max)| {
            within(name, value.into(), f32::into(min), f32::into(max))
        })?;
        self.logit_bias.iter().try_for_each(|&(token, bias)| {
            within("a token of --logit-bias", token.into(), 0.0, vocabulary as f64 - 1.0)?;
            if bias == f32::NEG_INFINITY {
                Ok(())
            } else {
                within("a bias of --logit-bias", bias.into(), -100.0, 100.0)
            }
        })
    }
}
