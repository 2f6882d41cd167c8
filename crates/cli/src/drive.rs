//! Driving the engine with token ids, for the commands that measure it.

use anyhow::Result;
use minke_engine::{Engine, Event, Generation, SequenceId};
use minke_formats::Rng;
use minke_models::Sampling;

/// Runs one engine step, and returns its events. A sequence that fails is an error.
pub fn step(engine: &mut Engine) -> Result<Vec<(SequenceId, Event)>> {
    let checked = |(id, event)| match event {
        Event::Failed(error) => Err(error.into()),
        event => Ok((id, event)),
    };
    pollster::block_on(engine.step()).into_iter().map(checked).collect()
}

pub fn random_ids(engine: &Engine, rng: &mut Rng, count: usize) -> Vec<u32> {
    (0..count).map(|_| rng.below(engine.model().vocabulary) as u32).collect()
}

/// Generates exactly `tokens` tokens, if the context has room: the end-of-sequence token is ignored.
pub fn fixed_length(tokens: usize, sampling: Sampling) -> Generation {
    let mut generation = Generation::new(sampling);
    generation.max_tokens = Some(tokens);
    generation.ignore_eos = true;
    generation
}
