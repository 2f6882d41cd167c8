//! Mixture of experts (MoE): routing, and the experts' MLPs. The chosen ids leave the device only if the experts are
//! offloaded or streamed.

use serde::{Deserialize, Serialize};

use super::{MAX_EXPERTS, Operand, Signature, operands};
use crate::{Bucket, Constant, Matrix, Value};

/// The function that turns a router's logits into expert scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scoring {
    /// `sqrt(softplus(logit))`, as in DeepSeek-V4.
    SqrtSoftplus,
    /// A softmax over all experts. It goes only with [`Selection::TopK`].
    Softmax,
}

/// How a row's experts are selected.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Selection {
    /// Hash routing: the row's token looks its experts up in a table of ids, `[vocabulary, k]`.
    Hashed(Constant),
    /// The top `k` by score plus this load-balancing bias, `[experts]`, best first. Ties go to the lower id.
    Biased(Constant),
    /// Like [`Biased`](Self::Biased), with one bias for text tokens and a second for image rows, which bring their own
    /// embedding.
    BiasedApart([Constant; 2]),
    /// Plain top-k: the `k` largest logits, best first. Ties go to the lower id.
    TopK,
}

impl Selection {
    /// The table or bias for text tokens, then that for image rows.
    pub fn constants(self) -> Option<[Constant; 2]> {
        match self {
            Self::Hashed(both) | Self::Biased(both) => Some([both; 2]),
            Self::BiasedApart(biases) => Some(biases),
            Self::TopK => None,
        }
    }
}

/// MoE routing: scores the experts and selects `k` of them for each row.
///
/// Gives their ids, `[k]`, and their weights, `[k]`. A weight is `scale` times the expert's score, without any bias,
/// and optionally normalised.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    /// The router's output, `[experts]`.
    pub logits: Value,
    /// How logits become scores.
    pub scoring: Scoring,
    /// How the `k` experts are selected.
    pub selection: Selection,
    /// Experts for each row.
    pub k: usize,
    /// Whether the selected scores are divided by their sum (`norm_topk_prob`), so that a row's weights sum to `scale`.
    /// With [`Scoring::Softmax`], this equals a softmax after the top-k, as Mixtral has it.
    pub normalise: bool,
    /// Multiplies every weight (`routed_scaling_factor`).
    pub scale: f32,
}

impl Signature for Route {
    fn widths(&self) -> Vec<usize> {
        assert!((self.k..=MAX_EXPERTS).contains(&self.logits.width));
        assert!(
            self.scoring != Scoring::Softmax || matches!(self.selection, Selection::TopK),
            "softmax scoring needs plain top-k: the kernel takes the first selected logit as the softmax's maximum"
        );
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

/// The weights of `down · swiglu(x)` (see [`SwiGlu`](super::SwiGlu)), for one dense MLP or for all routed experts of a
/// layer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mlp {
    /// `[hidden, d]`.
    pub gate: Matrix,
    /// `[hidden, d]`.
    pub up: Matrix,
    /// `[d, hidden]`.
    pub down: Matrix,
    /// SwiGLU's clamp; `f32::MAX` for none.
    pub limit: f32,
}

impl Mlp {
    /// Gate, up and down.
    pub fn matrices(&self) -> [Matrix; 3] {
        [self.gate, self.up, self.down]
    }

    fn fits(&self, count: usize, d: usize) -> bool {
        let shapes = self.matrices().map(|m| (m.count, m.rows, m.cols));
        let hidden = self.gate.rows;
        shapes == [(count, hidden, d), (count, hidden, d), (count, d, hidden)]
    }
}

/// Runs each chosen expert, and then the shared expert if there is one.
///
/// Gives `[k + 1, d]`, or `[k, d]` without a shared expert. The outputs are not yet weighted: the op that adds them to
/// the residual does that ([`Add`](super::Add), or one that takes a [`Sublayer`](super::Sublayer)).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Experts {
    /// `[d]`.
    pub x: Value,
    /// Expert ids from [`Route`], `[k]`.
    pub choices: Value,
    /// The routed experts, which `choices` index.
    pub routed: Mlp,
    /// The shared expert, which runs for every row.
    pub shared: Option<Mlp>,
    /// Set by the builder if the routed experts are streamed from their file into expert slots.
    pub fetch: Option<Fetch>,
}

/// What a backend tells its [`ExpertStreamer`](crate::ExpertStreamer) about a streamed [`Experts`] op. Such an op has a
/// submission to itself.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Fetch {
    /// The expert pool that holds the op's routed experts.
    pub pool: usize,
    /// For prefetching: the next expert pool, and the ids that its router would choose for this op's input, `[k]`.
    pub predicted: Option<(usize, Value)>,
}

impl Experts {
    /// An op whose experts are resident. The builder rewrites it if they are placed elsewhere.
    pub fn new(x: Value, choices: Value, routed: Mlp, shared: Option<Mlp>) -> Self {
        Self { x, choices, routed, shared, fetch: None }
    }

    /// Intermediate activations of a row, between the gate/up and the down projections: each choice's, then the shared
    /// expert's.
    pub fn hidden(&self) -> usize {
        self.choices.width * self.routed.gate.rows + self.shared.map_or(0, |shared| shared.gate.rows)
    }
}

impl Signature for Experts {
    fn widths(&self) -> Vec<usize> {
        let count = self.routed.gate.count;
        let d = self.x.width;
        assert!(
            count <= MAX_EXPERTS
                && self.routed.fits(count, d)
                && self.shared.is_none_or(|shared| shared.fits(1, d))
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
