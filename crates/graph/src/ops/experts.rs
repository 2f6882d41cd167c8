//! A mixture of experts. The choice never leaves the device.

use super::{MAX_EXPERTS, Operand, Signature, operands};
use crate::{Bucket, Constant, Matrix, Value};

/// How a row's experts are picked.
#[derive(Clone, Copy, Debug)]
pub enum Selection {
    /// From a table of ids, `[vocabulary, k]`, by the row's token.
    Hashed(Constant),
    /// The `k` best by score plus this bias, `[experts]`, best first. Ties go to the lower id.
    Biased(Constant),
}

impl Selection {
    /// The table or the bias.
    pub fn constant(self) -> Constant {
        let (Self::Hashed(constant) | Self::Biased(constant)) = self;
        constant
    }
}

/// Scores experts by `sqrt(softplus(logit))` and picks `k`. Gives their ids, `[k]`, and their weights, `[k]`: the
/// unbiased scores, scaled to sum to `scale`.
#[derive(Clone, Debug)]
pub struct Route {
    /// `[experts]`.
    pub logits: Value,
    /// How to pick.
    pub selection: Selection,
    /// Experts for each row.
    pub k: usize,
    /// The sum of a row's weights.
    pub scale: f32,
}

impl Signature for Route {
    fn widths(&self) -> Vec<usize> {
        assert!((self.k..=MAX_EXPERTS).contains(&self.logits.width));
        assert!(match self.selection {
            Selection::Hashed(table) => table.len.is_multiple_of(self.k),
            Selection::Biased(bias) => bias.len == self.logits.width,
        });
        vec![self.k; 2]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.logits]; Constant: [self.selection.constant()];)
    }
}

/// Runs each chosen expert, `down · swiglu(x)` as in [`SwiGlu`](super::SwiGlu): `[k, d]`, not yet weighted.
#[derive(Clone, Debug)]
pub struct Experts {
    /// `[d]`.
    pub x: Value,
    /// Ids, `[k]`.
    pub choices: Value,
    /// `[experts, hidden, d]`.
    pub gate: Matrix,
    /// `[experts, hidden, d]`.
    pub up: Matrix,
    /// `[experts, d, hidden]`.
    pub down: Matrix,
    /// The clamp; `f32::MAX` for none.
    pub limit: f32,
}

impl Signature for Experts {
    fn widths(&self) -> Vec<usize> {
        let (count, hidden, d) = (self.gate.count, self.gate.rows, self.x.width);
        let shapes = [self.gate, self.up, self.down].map(|m| (m.count, m.rows, m.cols));
        assert!(
            count <= MAX_EXPERTS && shapes == [(count, hidden, d), (count, hidden, d), (count, d, hidden)]
        );
        vec![self.choices.width * d]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.x, self.choices]; Matrix: [self.gate, self.up, self.down];)
    }

    fn scratch(&self) -> usize {
        self.choices.width * self.gate.rows
    }

    fn work(&self, _: &Bucket) -> usize {
        3 * self.choices.width * self.gate.rows * self.gate.cols
    }
}
