//! The shortlist of tokens to sample from.

use std::cmp::Reverse;

use minke_graph::Rows;
use minke_graph::ops::{Ranking, Shortlist};

use crate::frame::{Frame, Output};

pub(super) fn shortlist(op: &Shortlist, frame: &Frame, out: &mut Output) {
    let rows = frame.step.rows.iter().filter(|row| row.has_output || op.logits.rows == Rows::All);
    for (r, row) in rows.enumerate() {
        let logits = frame.row(op.logits, r);
        let mut contenders = Vec::new();
        for slice in 0..Shortlist::SLICES {
            let ids = (0..).map(|index| Shortlist::token(slice, index)).take_while(|&id| id < logits.len());
            // A logit that is not finite counts as the largest there can be.
            let mut tokens = Vec::from_iter(ids.enumerate().map(|(index, id)| {
                let logit = if logits[id].is_finite() { logits[id] } else { f32::INFINITY };
                (Shortlist::key(row.ranking.score(id, logit), index), logit)
            }));
            // Adding zero turns -0 into 0.
            out.row(2, r)[slice] = tokens.iter().map(|(_, logit)| logit + 0.0).fold(f32::MIN, f32::max);
            tokens.sort_by_key(|&(key, _)| Reverse(key));
            for (place, &(key, logit)) in (slice * Shortlist::LENGTH..).zip(&tokens[..Shortlist::LENGTH]) {
                out.row(0, r)[place] = f32::from_bits(key);
                out.row(1, r)[place] = logit;
            }
            contenders.extend_from_slice(&tokens[..Shortlist::PIVOT_DEPTH]);
        }
        if row.ranking.needs_masses {
            contenders.sort_by_key(|&(key, _)| Reverse(key));
            for (place, &(_, pivot)) in contenders[..Shortlist::PIVOTS].iter().enumerate() {
                out.row(3, r)[place] = pivot;
                out.row(4, r)[2 * place..][..2].copy_from_slice(&masses_before(pivot, logits, row.ranking));
            }
        }
    }
}

/// The probability of the tokens whose logit is above `pivot`: without those that tie with it, and with all of those but one.
fn masses_before(pivot: f32, logits: &[f32], ranking: Ranking) -> [f32; 2] {
    let octaves = ranking.scale / Ranking::STEPS_PER_OCTAVE as f32;
    let peak = logits.iter().copied().fold(f32::MIN, f32::max);
    let weight = |logit: f32| f64::from(((logit - peak) * octaves).exp2());
    let mut total = 0.0;
    let mut above = 0.0;
    let mut not_below = 0.0;
    for &logit in logits {
        let lead = (logit - pivot) * octaves;
        let weight = weight(logit);
        total += weight;
        above += if lead > Shortlist::TIE { weight } else { 0.0 };
        not_below += if lead >= -Shortlist::TIE { weight } else { 0.0 };
    }
    [above, not_below - weight(pivot)].map(|mass| (mass / total) as f32)
}
