use minke_graph::ops::{FoldStreams, RmsNorm, Sinkhorn, UnfoldStreams, Weighted};
use minke_graph::{Builder, Constant, Matrix, Value};

use super::config::Config;
use crate::weights::Weights;

/// Decides from the streams themselves how they fold into a sublayer's input, and how its output goes back.
pub(super) struct HyperConnection {
    projection: Matrix,
    base: Constant,
    scale: Constant,
    norm: RmsNorm,
    eps: f32,
    sinkhorn: Sinkhorn,
}

/// The streams as they were folded, waiting for the sublayer's output.
pub(super) struct Mix {
    streams: Value,
    shares: Value,
}

impl HyperConnection {
    pub fn load(w: &mut Weights, config: &Config, name: &str, norm: &str) -> Self {
        Self {
            projection: w.matrix(&format!("{name}_fn")),
            base: w.constant(&format!("{name}_base")),
            scale: w.constant(&format!("{name}_scale")),
            norm: w.norm(norm),
            eps: config.stream_eps,
            sinkhorn: Sinkhorn { rounds: config.sinkhorn_rounds },
        }
    }

    /// The sublayer's normed input.
    pub fn fold(&self, g: &mut Builder, streams: Value) -> (Value, Mix) {
        let op = self.op(g, streams, Some(self.sinkhorn));
        let [x, shares] = g.add(op);
        (x, Mix { streams, shares })
    }

    /// The head's normed input.
    pub fn fold_last(&self, g: &mut Builder, streams: Value) -> Value {
        let op = self.op(g, streams, None);
        let [x] = g.add(op);
        x
    }

    /// The reference norms the streams before projecting them. That norm is one factor, so the fold applies it after.
    fn op(&self, g: &mut Builder, streams: Value, sinkhorn: Option<Sinkhorn>) -> FoldStreams {
        let Self { base, scale, norm, eps, .. } = *self;
        FoldStreams { streams, mix: g.project(streams, self.projection), base, scale, eps, sinkhorn, norm }
    }
}

impl Mix {
    pub fn unfold(self, g: &mut Builder, y: Value, routed: Option<Weighted>) -> Value {
        let [streams] = g.add(UnfoldStreams { y, routed, streams: self.streams, shares: self.shares });
        streams
    }
}
