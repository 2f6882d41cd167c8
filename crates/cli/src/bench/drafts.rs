//! The speedup of speculative decoding, against plain decoding of the same answer in the same run.

use std::time::Instant;

use anyhow::{Result, ensure};
use minke_engine::{Engine, Report, Request, Token};
use minke_formats::Rng;
use minke_graph::Phase;

use super::report::Drafts;
use super::{Bench, median};
use crate::drive;

/// The rows of a step that verifies one block of DSpark's draft tokens.
pub const ROWS: usize = 6;
/// How many single steps are timed for each run.
const STEPS: u32 = 3;

impl Bench {
    pub(super) fn measure_drafts(
        &self,
        engine: &mut Engine,
        history: &[u32],
        prompts: &[Vec<u32>],
    ) -> Result<Drafts> {
        let mut speeds = Vec::new();
        let mut ratios = Vec::new();
        let mut verified = 0;
        let mut accepted = 0;
        // Run 0 warms up.
        for run in 0..=self.runs {
            let plain = self.time(engine, prompts, 0, false)?.decode;
            let drafted = self.time(engine, prompts, 0, true)?.decode;
            ensure!(
                plain.ids == drafted.ids,
                "drafts changed the answer; run minke doctor, and report what it prints"
            );
            if run > 0 {
                speeds.push(drafted.tokens as f64 / drafted.seconds);
                ratios.push(plain.seconds / drafted.seconds);
                verified += drafted.verified;
                accepted += drafted.accepted;
            }
        }

        let mut time_ratios = Vec::new();
        let mut bytes_ratio = 0.0;
        // Seed 0 warms up.
        for seed in 0..=STEPS * self.runs {
            let one_row = time_step(engine, history, 1, seed)?;
            let all_rows = time_step(engine, history, ROWS, seed)?;
            if seed > 0 {
                time_ratios.push(all_rows.seconds / one_row.seconds);
            }
            bytes_ratio = all_rows.dense_bytes as f64 / one_row.dense_bytes as f64;
        }
        Ok(Drafts {
            decode_tok_s: median(speeds),
            ratio: median(ratios),
            verified,
            accepted,
            acceptance: (verified > 0).then(|| accepted as f64 / verified as f64),
            six_rows_time: median(time_ratios),
            six_rows_dense_bytes: bytes_ratio,
        })
    }
}

#[derive(Default)]
struct StepCost {
    seconds: f64,
    /// Bytes read of the matrices outside the routed experts.
    dense_bytes: u64,
}

/// Times one step of `rows` decode rows after `history`. Their tokens are random, so they share few experts.
fn time_step(engine: &mut Engine, history: &[u32], rows: usize, seed: u32) -> Result<StepCost> {
    let ids = drive::random_ids(engine, &mut Rng::new(seed.into()), 1 + rows);
    let mut tokens = Token::prompt(&[history, &ids[..1]].concat());
    tokens.extend(ids[1..].iter().map(|&id| Token::new(id, Phase::Decode, Report::Logits)));
    engine.submit(Request { tokens, ..Request::default() })?;
    let mut last = StepCost::default();
    while !engine.is_idle() {
        let before = engine.counters();
        let start = Instant::now();
        drive::step(engine)?;
        last = StepCost {
            seconds: start.elapsed().as_secs_f64(),
            dense_bytes: engine.counters().since(before).dense_bytes,
        };
    }
    Ok(last)
}
