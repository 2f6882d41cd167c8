//! What minke promises of its results, tried on a whole small model.

use anyhow::Result;
use minke_cpu::Cpu;
use minke_engine::{Engine, Event, Report, Request, Settings, Token};
use minke_formats::Rng;
use minke_gpu::{Adapter, Gpu, Options};
use minke_graph::{Backend, CacheType, Phase};
use minke_models::Model;
use pollster::block_on;

use crate::{drive, synth};

/// Past a block of 128, of which the last few are decoded.
const TOKENS: usize = 140;
const DECODED: usize = 3;
/// By which logits count as wrong.
const CLOSE: f32 = 1e-3;

/// Each promise, and whether it is kept.
pub fn check(adapter: &Adapter, options: &Options) -> Result<Vec<(&'static str, bool)>> {
    let (checkpoint, root) =
        (synth::in_memory("tiny", true)?, block_on(Gpu::open(adapter, options.clone()))?);
    let load = |backend: Box<dyn Backend>, chunk: usize, snapshot_bytes: u64| -> Result<Engine> {
        let ((model, resources), mut settings) = (Model::load(&checkpoint)?, Settings::default());
        (settings.context, settings.pool, settings.sequences, settings.chunk) = (Some(256), 1024, 3, chunk);
        (settings.cache_type, settings.snapshot_bytes) = (CacheType::F32, snapshot_bytes);
        Ok(block_on(Engine::new(model, resources, vec![backend], &settings, &|_| {}))?)
    };
    let on_gpu =
        |chunk, snapshot_bytes| load(Box::new(root.sibling(options.clone())?), chunk, snapshot_bytes);
    let (mut caching, mut plain) = (on_gpu(512, u64::MAX)?, on_gpu(512, 0)?);
    let (expected, reference) =
        (logits(&mut caching, 0)?, logits(&mut load(Box::new(Cpu::new()), 512, 0)?, 0)?);
    Ok(vec![
        ("logits are those of the CPU", expected.iter().zip(&reference).all(|(a, b)| (a - b).abs() < CLOSE)),
        ("a second run has the same bits", logits(&mut plain, 0)? == expected),
        ("other requests change no bit", logits(&mut plain, 2)? == expected),
        ("the chunk changes no bit", logits(&mut on_gpu(37, 0)?, 0)? == expected),
        ("a cache hit changes no bit", logits(&mut caching, 0)? == expected),
    ])
}

/// Those of the decoded tokens of one sequence, which runs beside some others.
fn logits(engine: &mut Engine, others: u64) -> Result<Vec<f32>> {
    let mut submit = |seed: u64, len: usize| {
        let mut tokens = Token::prompt(&drive::random_ids(engine, &mut Rng::new(seed), len));
        tokens[len - DECODED..]
            .iter_mut()
            .for_each(|token| (token.phase, token.report) = (Phase::Decode, Report::Logits));
        engine.submit(Request {
            tokens,
            boundaries: vec![len / 2],
            one_row_per_step: true,
            ..Request::default()
        })
    };
    (1..=others).try_for_each(|seed| submit(seed, 9).map(drop))?;
    let (own, mut all) = (submit(0, TOKENS)?[0], Vec::new());
    while !engine.is_idle() {
        for (_, event) in drive::step(engine)?.into_iter().filter(|(id, _)| *id == own) {
            if let Event::Logits { logits, .. } = event {
                all.extend(logits);
            }
        }
    }
    Ok(all)
}
