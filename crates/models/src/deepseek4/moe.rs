use minke_graph::ops::{Experts, Route, Selection, SwiGlu, Weighted};
use minke_graph::{Builder, Matrix, Value};

use super::config::{Config, LayerConfig};
use crate::weights::Weights;

/// A few routed experts for each token, and a shared one for all.
pub(super) struct Moe {
    router: Matrix,
    selection: Selection,
    k: usize,
    scale: f32,
    shared: Mlp,
    routed: Mlp,
}

struct Mlp {
    gate: Matrix,
    up: Matrix,
    down: Matrix,
    limit: f32,
}

impl Mlp {
    fn load(w: &mut Weights, name: &str, limit: f32) -> Self {
        let [gate, up, down] = ["w1", "w3", "w2"].map(|matrix| w.linear(&format!("{name}.{matrix}")));
        Self { gate, up, down, limit }
    }
}

impl Moe {
    pub fn load(w: &mut Weights, config: &Config, layer: LayerConfig) -> Self {
        Self {
            router: w.linear("ffn.gate"),
            selection: if layer.hashed {
                Selection::Hashed(w.constant("ffn.gate.tid2eid"))
            } else {
                Selection::Biased(w.constant("ffn.gate.bias"))
            },
            k: config.chosen,
            scale: config.route_scale,
            shared: Mlp::load(w, "ffn.shared_experts", layer.shared_limit),
            routed: Mlp::load(w, "ffn.experts.{n}", layer.routed_limit),
        }
    }

    /// The shared expert's output, and the routed ones', still to be summed.
    pub fn forward(&self, g: &mut Builder, x: Value) -> (Value, Weighted) {
        // Hashed layers need the logits too, for the weights.
        let logits = g.project(x, self.router);
        let [choices, weights] =
            g.add(Route { logits, selection: self.selection, k: self.k, scale: self.scale });
        let Mlp { gate, up, down, limit } = self.routed;
        let [values] = g.add(Experts { x, choices, gate, up, down, limit }); // [k, d]

        let Mlp { gate, up, down, limit } = self.shared;
        let [hidden] = g.add(SwiGlu { x, gate, up, limit });
        (g.project(hidden, down), Weighted { values, weights })
    }
}
