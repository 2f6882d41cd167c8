//! What drafts gain, against plain decoding of the same answer in the same run.

use std::time::Instant;

use anyhow::{Result, ensure};
use minke_engine::{Engine, Report, Request, Token};
use minke_formats::Rng;
use minke_graph::Phase;

use super::report::Drafts;
use super::{Bench, median};
use crate::drive;

/// Rows that check one block of DSpark's.
pub const ROWS: usize = 6;
/// Single steps that are timed for each run.
const STEPS: u32 = 3;

impl Bench {
    pub(super) fn measure_drafts(
        &self,
        engine: &mut Engine,
        history: &[u32],
        prompts: &[Vec<u32>],
    ) -> Result<Drafts> {
        let (mut speeds, mut ratios, mut counts) = (Vec::new(), Vec::new(), [0; 2]);
        for run in 0..=self.runs {
            let ([_, plain], [_, drafted]) =
                (self.time(engine, prompts, 0, false)?, self.time(engine, prompts, 0, true)?);
            ensure!(
                plain.ids == drafted.ids,
                "drafts changed the answer; run minke doctor, and report what it prints"
            );
            if run > 0 {
                speeds.push(drafted.tokens as f64 / drafted.seconds);
                ratios.push(plain.seconds / drafted.seconds);
                counts = [counts[0] + drafted.checked, counts[1] + drafted.accepted];
            }
        }

        let (mut costs, mut reads) = (Vec::new(), 0.0);
        for seed in 0..=STEPS * self.runs {
            let ((one, of_one), (all, of_all)) =
                (step(engine, history, 1, seed)?, step(engine, history, ROWS, seed)?);
            costs.extend((seed > 0).then_some(all / one));
            reads = of_all as f64 / of_one as f64;
        }
        let [checked, accepted] = counts;
        Ok(Drafts {
            decode_tok_s: median(speeds),
            ratio: median(ratios),
            checked,
            accepted,
            acceptance: (checked > 0).then(|| accepted as f64 / checked as f64),
            six_rows_time: median(costs),
            six_rows_dense_bytes: reads,
        })
    }
}

/// The seconds and the bytes of dense matrices for a step of so many output rows. Their tokens are random, so they share few experts.
fn step(engine: &mut Engine, history: &[u32], rows: usize, seed: u32) -> Result<(f64, u64)> {
    let ids = drive::random_ids(engine, &mut Rng::new(seed.into()), 1 + rows);
    let mut tokens = Token::prompt(&[history, &ids[..1]].concat());
    tokens.extend(ids[1..].iter().map(|&id| Token::new(id, Phase::Decode, Report::Logits)));
    engine.submit(Request { tokens, ..Request::default() })?;
    let mut last = (0.0, 0);
    while !engine.is_idle() {
        let (before, start) = (engine.counters(), Instant::now());
        drive::step(engine)?;
        last = (start.elapsed().as_secs_f64(), engine.counters().since(before).dense_bytes);
    }
    Ok(last)
}
