//! A mixture of experts. The choice leaves the device only if the experts are elsewhere.

use serde::{Deserialize, Serialize};

use super::{MAX_EXPERTS, Operand, Signature, operands};
use crate::{Bucket, Constant, Matrix, Value};

/// How a row's experts are picked.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Selection {
    /// From a table of ids, `[vocabulary, k]`, by the row's token.
    Hashed(Constant),
    /// The `k` best by score plus this bias, `[experts]`, best first. Ties go to the lower id.
    Biased(Constant),
    /// The same with one bias for tokens, and a second for rows that bring their embedding.
    BiasedApart([Constant; 2]),
    /// The `k` largest logits. Scores are a softmax over all experts here, and weights are `scale` times them.
    Softmax,
}

impl Selection {
    /// The table or bias for tokens, and for rows that bring their embedding.
    pub fn constants(self) -> Option<[Constant; 2]> {
        match self {
            Self::Hashed(both) | Self::Biased(both) => Some([both; 2]),
            Self::BiasedApart(biases) => Some(biases),
            Self::Softmax => None,
        }
    }
}

/// Scores experts by `sqrt(softplus(logit))` and picks `k`. Gives their ids, `[k]`, and their weights, `[k]`: the
/// unbiased scores, scaled to sum to `scale`.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
            biased => biased.constants().iter().flatten().all(|bias| bias.len == self.logits.width),
        });
        vec![self.k; 2]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.logits]; Constant: self.selection.constants().into_iter().flatten();)
    }
}

/// `down · swiglu(x)`, as in [`SwiGlu`](super::SwiGlu): one, or one for each expert.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mlp {
    /// `[hidden, d]`.
    pub gate: Matrix,
    /// `[hidden, d]`.
    pub up: Matrix,
    /// `[d, hidden]`.
    pub down: Matrix,
    /// The clamp; `f32::MAX` for none.
    pub limit: f32,
}

impl Mlp {
    /// Gate, up and down.
    pub fn matrices(&self) -> [Matrix; 3] {
        [self.gate, self.up, self.down]
    }

    fn fits(&self, count: usize, d: usize) -> bool {
        let (shapes, hidden) = (self.matrices().map(|m| (m.count, m.rows, m.cols)), self.gate.rows);
        shapes == [(count, hidden, d), (count, hidden, d), (count, d, hidden)]
    }
}

/// Runs each chosen expert, and then any shared one: `[k + 1, d]`, not yet weighted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Experts {
    /// `[d]`.
    pub x: Value,
    /// Ids, `[k]`.
    pub choices: Value,
    /// Those to choose from.
    pub routed: Mlp,
    /// The one that every row takes.
    pub shared: Option<Mlp>,
    /// Set by the builder, where the routed ones pass through slots.
    pub fetch: Option<Fetch>,
}

/// What a backend tells its [`ExpertStreamer`](crate::ExpertStreamer) for an op, which has a submission to itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fetch {
    /// That of the routed experts.
    pub pool: usize,
    /// The next pool, and what its router would choose for this op's input, `[k]`.
    pub predicted: Option<(usize, Value)>,
}

impl Experts {
    /// With a shared one.
    pub fn new(x: Value, choices: Value, routed: Mlp, shared: Mlp) -> Self {
        Self { x, choices, routed, shared: Some(shared), fetch: None }
    }

    /// A row's values between the two passes: those of each choice, then the shared expert's.
    pub fn hidden(&self) -> usize {
        self.choices.width * self.routed.gate.rows + self.shared.map_or(0, |shared| shared.gate.rows)
    }
}

impl Signature for Experts {
    fn widths(&self) -> Vec<usize> {
        let (count, d) = (self.routed.gate.count, self.x.width);
        assert!(
            count <= MAX_EXPERTS
                && self.routed.fits(count, d)
                && self.shared.is_none_or(|own| own.fits(1, d))
        );
        vec![(self.choices.width + self.shared.iter().len()) * d]
    }

    fn operands(&self) -> Vec<Operand> {
        operands! {
            Value: [self.x, self.choices], self.fetch.and_then(|fetch| fetch.predicted).map(|(_, choices)| choices);
            Matrix: self.routed.matrices(), self.shared.iter().flat_map(Mlp::matrices);
        }
    }

    fn scratch(&self, bucket: &Bucket) -> usize {
        bucket.rows(self.x.rows) * self.hidden()
    }

    fn work(&self, _: &Bucket) -> usize {
        3 * self.hidden() * self.x.width
    }
}
