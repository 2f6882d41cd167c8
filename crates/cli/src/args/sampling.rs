use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use clap::Args;

use minke_engine::Generation;
use minke_runtime::{InputProcessor, Request};

#[derive(Args)]
#[command(next_help_heading = "Sampling (the checkpoint's own settings by default)")]
pub struct SamplingArgs {
    /// The most tokens in an answer; by default, or with -1, it may fill the context
    #[arg(short = 'n', long, alias = "n-predict", value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    max_tokens: Option<i64>,
    /// Temperature; 0 always picks the likeliest token
    #[arg(long, alias = "temperature", value_name = "T", allow_negative_numbers = true)]
    pub temp: Option<f32>,
    /// Keep the K likeliest tokens; 0 keeps all
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Keep the fewest tokens that reach this probability together
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Drop tokens less likely than this share of the likeliest
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// The same seed gives the same answer; by default one is drawn and printed
    #[arg(short, long, value_name = "N")]
    pub seed: Option<u64>,
    /// Go on past the end of the answer, and through any repetition
    #[arg(long)]
    ignore_eos: bool,
    /// Let an answer repeat itself for ever
    #[arg(long)]
    no_loop_guard: bool,
    /// End the answer before this text; may be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub stop: Vec<String>,
    /// End the reasoning after so many tokens; -1 for no limit
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    reasoning_budget: Option<i64>,
    /// Add to a token's logit, as in 15043=2.5; 15043=-inf bans it. May be given several times
    #[arg(long, value_name = "ID=BIAS", value_parser = parse_bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Divide the logits of recent tokens by this [default: 1, none]
    #[arg(long, value_name = "X")]
    repeat_penalty: Option<f32>,
    /// How many tokens are recent; -1 for all [default: 64]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    repeat_last_n: Option<i64>,
    /// Take this from the logit of each token that the answer has [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
    /// The same, for each time that it has it [default: 0]
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,
    /// DRY's penalty on a token that extends a repeated phrase [default: 0, none]
    #[arg(long, value_name = "X")]
    dry_multiplier: Option<f32>,
    /// The factor by which it grows with each token of the phrase [default: 1.75]
    #[arg(long, value_name = "X")]
    dry_base: Option<f32>,
    /// Shorter phrases may repeat [default: 2]
    #[arg(long, value_name = "N")]
    dry_allowed_length: Option<usize>,
    /// How many tokens DRY looks back; -1 for all [default: -1]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    dry_penalty_last_n: Option<i64>,
    /// How often XTC drops the likeliest tokens [default: 0, never]
    #[arg(long, value_name = "P")]
    xtc_probability: Option<f32>,
    /// Of the tokens that reach this probability, XTC keeps only the least likely [default: 0.1]
    #[arg(long, value_name = "P")]
    xtc_threshold: Option<f32>,
}

/// Also as llama.cpp writes it: 15043+2.5 or 15043-inf.
fn parse_bias(text: &str) -> Result<(u32, f32), &'static str> {
    let (id, bias) = text.split_at(text.find(['=', '+', '-']).unwrap_or(0));
    let parsed = id.parse().ok().zip(bias.trim_start_matches('=').parse().ok());
    parsed.ok_or("write a token's id and a number, as in 15043=2.5")
}

/// -1 is no limit.
fn limit(count: i64) -> Option<usize> {
    count.try_into().ok()
}

impl SamplingArgs {
    pub fn generation(&self, input: &InputProcessor) -> Result<Generation> {
        let mut generation = input.default_generation();
        let sampling = &mut generation.sampling;
        // A filter asks for sampling, and would do nothing at a greedy checkpoint's temperature.
        let filtered = self.top_k.is_some() || self.top_p.or(self.min_p).or(self.xtc_probability).is_some();
        let own = if filtered && sampling.temperature == 0.0 { 1.0 } else { sampling.temperature };
        sampling.temperature = self.temp.unwrap_or(own);
        sampling.top_k = self.top_k.unwrap_or(sampling.top_k);
        sampling.top_p = self.top_p.unwrap_or(sampling.top_p);
        sampling.min_p = self.min_p.unwrap_or(sampling.min_p);
        generation.seed = self.seed_or_random();
        generation.max_tokens = self.max_tokens.and_then(limit);
        (generation.ignore_eos, generation.loop_guard) = (self.ignore_eos, !self.no_loop_guard);
        generation.logit_bias = self.logit_bias.clone();

        let Generation { penalties, dry, xtc, .. } = &mut generation;
        for (given, setting) in [
            (self.repeat_penalty, &mut penalties.repeat),
            (self.presence_penalty, &mut penalties.presence),
            (self.frequency_penalty, &mut penalties.frequency),
            (self.dry_multiplier, &mut dry.multiplier),
            (self.dry_base, &mut dry.base),
            (self.xtc_probability, &mut xtc.probability),
            (self.xtc_threshold, &mut xtc.threshold),
        ] {
            *setting = given.unwrap_or(*setting);
        }
        for (given, window) in
            [(self.repeat_last_n, &mut penalties.repeat_window), (self.dry_penalty_last_n, &mut dry.window)]
        {
            *window = given.map_or(*window, |count| limit(count).unwrap_or(usize::MAX));
        }
        dry.allowed = self.dry_allowed_length.unwrap_or(dry.allowed);
        generation.check(input.model().vocabulary)?;
        Ok(generation)
    }

    pub fn seed_or_random(&self) -> u64 {
        self.seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32)
    }

    pub fn reasoning_budget(&self) -> Option<usize> {
        self.reasoning_budget.and_then(limit)
    }

    /// Gives a request its sampling, stop strings and reasoning budget.
    pub fn apply(&self, request: &mut Request, generation: Generation) {
        request.generation = generation;
        request.reasoning_budget = self.reasoning_budget();
        for string in &self.stop {
            request.stop_at(string.clone());
        }
    }
}
