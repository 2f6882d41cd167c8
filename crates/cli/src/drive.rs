//! Driving the engine with token ids, for the commands that measure it.

use anyhow::Result;
use minke_engine::{Engine, Event, SequenceId};
use minke_formats::Rng;

use minke_engine::Generation;
use minke_models::Sampling;

/// One step's events. A sequence that fails is an error.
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

/// An answer of exactly so many tokens, if the context has room.
pub fn exactly(tokens: usize, sampling: Sampling) -> Generation {
    let mut generation = Generation::new(sampling);
    (generation.max_tokens, generation.ignore_eos) = (Some(tokens), true);
    generation
}
