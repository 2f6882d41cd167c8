//! MoE routing and the experts' MLPs.

use minke_graph::ops::{Experts, Route, Scoring, Selection};

use super::linear::{gated, multiply};
use super::{best, softmax};
use crate::experts::Expert;
use crate::frame::{Frame, Output};

pub(crate) fn route(op: &Route, frame: &Frame, out: &mut Output) {
    let softplus = |x: f32| x.max(0.0) + (-x.abs()).exp().ln_1p();
    for r in out.rows() {
        let row = &frame.step.rows[r];
        let logits = frame.row(op.logits, r);
        let mut scores = logits.to_vec();
        match op.scoring {
            Scoring::SqrtSoftplus => {
                for score in &mut scores {
                    *score = softplus(*score).sqrt();
                }
            }
            Scoring::Softmax => softmax(&mut scores),
        }
        let biased =
            |bias| Vec::from_iter(scores.iter().zip(frame.constant(bias)).map(|(score, bias)| score + bias));
        let chosen: Vec<usize> = match op.selection {
            Selection::Hashed(table) => frame.constant_ids(table)[row.token as usize * op.k..][..op.k]
                .iter()
                .map(|&id| id as usize)
                .collect(),
            Selection::Biased(bias) => best(&biased(bias), op.k),
            Selection::BiasedApart(biases) => {
                best(&biased(biases[usize::from(row.embedding.is_some())]), op.k)
            }
            // Both scorings are monotonic, but may round different logits to one score.
            Selection::TopK => best(logits, op.k),
        };
        let sum =
            if op.normalise { chosen.iter().map(|&expert| scores[expert]).sum::<f32>() + 1e-20 } else { 1.0 };
        for (c, &expert) in chosen.iter().enumerate() {
            out.row(0, r)[c] = f32::from_bits(expert as u32);
            out.row(1, r)[c] = op.scale * scores[expert] / sum;
        }
    }
}

/// Writes the outputs of these experts: all that the op needs, or one wave of streamed ones.
pub(crate) fn experts(op: &Experts, experts: &[Expert], frame: &Frame, out: &mut Output) {
    for Expert { weights: [gate, up, down], mlp, places } in experts {
        for &(row, part) in places {
            let y = multiply(down, &gated(gate, up, mlp.limit, frame.row(op.x, row)));
            out.row(0, row)[part * y.len()..][..y.len()].copy_from_slice(&y);
        }
    }
}
