//! The determinism checks of `doctor`, on a whole small model: logits match the CPU's, and no bit of them depends on the run, the
//! batch, the prefill chunk size or a prefix cache hit.

use anyhow::Result;
use minke_cpu::Cpu;
use minke_engine::{Engine, Event, Report, Request, Settings, Token};
use minke_formats::Rng;
use minke_gpu::{Adapter, Gpu, Options};
use minke_graph::{Backend, CacheType, Phase};
use minke_models::Model;
use pollster::block_on;

use crate::{drive, synth};

/// The sequence's length, which exceeds one compressor block of 128 tokens.
const TOKENS: usize = 140;
/// How many of the last tokens are decoded, and have their logits compared.
const DECODED: usize = 3;
/// A logit that differs from the CPU's by this much is wrong.
const CLOSE: f32 = 1e-3;

/// Each check's name, which is a key in `doctor`'s JSON, and whether it passed.
pub fn check(adapter: &Adapter, options: &Options) -> Result<Vec<(&'static str, bool)>> {
    let checkpoint = synth::in_memory("tiny", true)?;
    let root = block_on(Gpu::open(adapter, options.clone()))?;
    let load = |backend: Box<dyn Backend>, chunk: usize, snapshot_bytes: u64| -> Result<Engine> {
        let (model, resources) = Model::load(&checkpoint)?;
        let mut settings = Settings::default();
        settings.context = Some(256);
        settings.pool = 1024;
        settings.sequences = 3;
        settings.chunk = chunk;
        settings.cache_type = CacheType::F32;
        settings.snapshot_bytes = snapshot_bytes;
        Ok(block_on(Engine::new(model, resources, vec![backend], &settings, &|_| {}))?)
    };
    let on_gpu =
        |chunk, snapshot_bytes| load(Box::new(root.sibling(options.clone())?), chunk, snapshot_bytes);
    let mut caching = on_gpu(512, u64::MAX)?;
    let mut plain = on_gpu(512, 0)?;
    let expected = logits(&mut caching, 0)?;
    let reference = logits(&mut load(Box::new(Cpu::new()), 512, 0)?, 0)?;
    Ok(vec![
        ("logits are those of the CPU", expected.iter().zip(&reference).all(|(a, b)| (a - b).abs() < CLOSE)),
        ("a second run has the same bits", logits(&mut plain, 0)? == expected),
        ("other requests change no bit", logits(&mut plain, 2)? == expected),
        ("the chunk changes no bit", logits(&mut on_gpu(37, 0)?, 0)? == expected),
        ("a cache hit changes no bit", logits(&mut caching, 0)? == expected),
    ])
}

/// The logits of one fixed sequence's decoded tokens, when it is batched with `others` short sequences.
fn logits(engine: &mut Engine, others: u64) -> Result<Vec<f32>> {
    let mut submit = |seed: u64, len: usize| {
        let mut tokens = Token::prompt(&drive::random_ids(engine, &mut Rng::new(seed), len));
        for token in &mut tokens[len - DECODED..] {
            token.phase = Phase::Decode;
            token.report = Report::Logits;
        }
        engine.submit(Request {
            tokens,
            boundaries: vec![len / 2],
            one_row_per_step: true,
            ..Request::default()
        })
    };
    for seed in 1..=others {
        submit(seed, 9)?;
    }
    let observed = submit(0, TOKENS)?[0];
    let mut all = Vec::new();
    while !engine.is_idle() {
        for (_, event) in drive::step(engine)?.into_iter().filter(|(id, _)| *id == observed) {
            if let Event::Logits { logits, .. } = event {
                all.extend(logits);
            }
        }
    }
    Ok(all)
}
