//! The feed-forward sublayers that all families share: a dense SwiGLU MLP, and a mixture of experts (MoE).

use minke_graph::ops::{Experts, Mlp, Route, Scoring, Selection, SwiGlu};
use minke_graph::{Builder, Matrix, Pool, Resources, Value};

/// What a sublayer adds to the residual: one vector, or the experts' outputs together with the routed experts' weights.
pub(crate) type Addend = (Value, Option<Value>);

/// The names of gate, up and down in `transformers`.
pub(crate) const PROJECTIONS: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

/// An attention or feed-forward block of a pre-norm transformer.
pub(crate) trait Sublayer: Send + Sync {
    /// Adds the sublayer's ops. `x` is the residual after its norm, `[d]`.
    fn forward(&self, g: &mut Builder, x: Value) -> Addend;
}

impl Sublayer for Mlp {
    fn forward(&self, g: &mut Builder, x: Value) -> Addend {
        let [hidden] = g.add(SwiGlu { x, gate: self.gate, up: self.up, limit: self.limit });
        (g.project(hidden, self.down), None)
    }
}

/// An MoE block: MoE routing selects `k` routed experts for each token, and any shared expert runs for all tokens.
pub(crate) struct Moe {
    /// Gives the routing logits, `[experts, d]`. Checkpoints call it the gate.
    pub router: Matrix,
    pub scoring: Scoring,
    pub selection: Selection,
    /// Routed experts for each token.
    pub k: usize,
    /// Whether the selected scores are divided by their sum (`norm_topk_prob`).
    pub normalise: bool,
    /// Multiplies the routed experts' weights (`routed_scaling_factor`).
    pub scale: f32,
    pub shared: Option<Mlp>,
    pub routed: Mlp,
}

impl Moe {
    /// Declares the routed experts as an expert pool, so that they can be offloaded or streamed.
    pub fn pooled(self, resources: &mut Resources) -> Self {
        let table = if let Selection::Hashed(table) = self.selection { Some(table) } else { None };
        resources.pool(Pool { experts: self.routed, k: self.k, table });
        self
    }
}

impl Sublayer for Moe {
    fn forward(&self, g: &mut Builder, x: Value) -> Addend {
        let Self { router, scoring, selection, k, normalise, scale, shared, routed } = *self;
        // Layers with hash routing need the logits too, for the experts' weights.
        let logits = g.project_exactly(x, router);
        let [choices, weights] = g.add(Route { logits, scoring, selection, k, normalise, scale });
        let [outputs] = g.add(Experts::new(x, choices, routed, shared));
        (outputs, Some(weights))
    }
}
