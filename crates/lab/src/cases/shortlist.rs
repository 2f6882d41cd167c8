//! Cases for the shortlist of tokens to sample from.

use minke_graph::Phase::Decode;
use minke_graph::ops::{Gather, Ranking, Shortlist};

use super::CLOSE;
use crate::Case;
use crate::compare::Tolerance::Exact;

pub(super) fn cases() -> Vec<Case> {
    // The rows: for top-k with ties, for top-p, too large for the scores, with NaN and -inf, and for top-p with ties.
    let ragged = Case::new("shortlist/ragged", |s| {
        let rankings = [
            Ranking::BY_LOGIT,
            Ranking::with_noise(0.7, u64::MAX, true),
            Ranking::with_noise(0.01, 1 << 40, false),
            Ranking::with_noise(1.0, 3, false),
            Ranking::with_noise(1.5, 4, true),
        ];
        for (row, ranking) in s.step.rows.iter_mut().zip(rankings) {
            row.ranking = ranking;
        }
        let logits = s.value_with(4099, |rng, row, id| match (row.position, id) {
            (0 | 4, _) => rng.below(40) as f32 / 4.0 - 12.0,
            (2, _) => rng.uniform(-100.0..100.0),
            (3, 300) => f32::NAN,
            (3, 4098) => f32::NEG_INFINITY,
            _ => rng.uniform(-6.0..6.0),
        });
        s.check(Shortlist { logits }, [Exact, Exact, Exact, Exact, CLOSE]);
    });
    // DeepSeek-V4's vocabulary. Only the second row is an output row.
    let real = Case::new("gather/then_shortlist", |s| {
        s.step.rows[1].ranking = Ranking::with_noise(1.0, 5, true);
        let x = s.value_with(129_280, |rng, _, _| 20.0 * rng.uniform(0.0..1.0).powi(200));
        let [logits] = s.builder.add(Gather { x });
        s.check(Shortlist { logits }, [Exact, Exact, Exact, Exact, CLOSE]);
    });
    vec![ragged.on(&[(Decode, 0..5)]), real.on(&[(Decode, 6..8)])]
}
