//! Manifold-constrained hyper-connections (mHC), which replace the residual connection.
//!
//! The residual is `n` streams of `d` values. Before a sublayer they are folded: summed with the "pre" weights into its
//! input. After it they are unfolded: mixed by a doubly stochastic matrix from Sinkhorn iterations, plus the sublayer's
//! output times the "post" weights.

use minke_graph::ops::{FoldStreams, RmsNorm, Sinkhorn, Sublayer, SumStreams, UnfoldStreams, Weighing};
use minke_graph::{Builder, Constant, Matrix, Value};

use super::config::{Config, Generation};
use crate::weights::Weights;

/// One sublayer's hyper-connection, which computes the pre weights, the post weights and the mixing matrix from the
/// streams.
pub(super) struct HyperConnection {
    projection: Matrix,
    base: Constant,
    scale: Constant,
    norm: RmsNorm,
    eps: f32,
    sinkhorn: Sinkhorn,
}

/// The residual streams. The previous sublayer's output is added lazily, inside the next fold, which saves a pass over
/// them.
#[derive(Clone, Copy)]
pub(super) struct Streams {
    streams: Value,
    previous: Option<Sublayer>,
    /// Where the next fold gets its pre weights. V4.1 uses those that the previous sublayer computed.
    weighing: Weighing,
}

/// The streams at a sublayer's input, waiting for its output.
pub(super) struct Mix {
    streams: Value,
    /// The post weights, then the mixing matrix: `[1 + n, n]`.
    shares: Value,
    weighing: Weighing,
}

/// The final fold, from the residual streams to the LM head's input.
pub(super) enum LastFold {
    /// V4 has a hyper-connection for the head (`hc_head`).
    Own(HyperConnection),
    /// V4.1 uses the last sublayer's pre weights, and needs only the final norm.
    Lagged(RmsNorm),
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

    /// Folds the streams. Returns the sublayer's normed input, and the [`Mix`] that takes its output.
    pub fn fold(&self, g: &mut Builder, streams: Streams) -> (Value, Mix) {
        let results = g.add_any(self.op(streams, Some(self.sinkhorn)));
        let weighing = results.get(3).map_or(Weighing::Computed, |&weights| Weighing::Lagged(weights));
        (results[0], Mix { streams: results[1], shares: results[2], weighing })
    }

    fn fold_last(&self, g: &mut Builder, streams: Streams, normed: bool) -> Value {
        let [x, _] = g.add(FoldStreams { normed, ..self.op(streams, None) });
        x
    }

    fn op(
        &self,
        Streams { streams, previous, weighing }: Streams,
        sinkhorn: Option<Sinkhorn>,
    ) -> FoldStreams {
        let Self { projection, base, scale, norm, eps, .. } = *self;
        FoldStreams {
            streams,
            previous,
            weighing,
            projection,
            base,
            scale,
            eps,
            sinkhorn,
            norm,
            normed: true,
        }
    }
}

impl Mix {
    /// Takes the sublayer's output: one vector, or the experts' outputs with their routing weights. It adds no op yet.
    pub fn absorb(self, parts: Value, weights: Option<Value>) -> Streams {
        let Self { streams, shares, weighing } = self;
        Streams { streams, previous: Some(Sublayer { parts, weights, shares }), weighing }
    }
}

impl Streams {
    fn new(streams: Value, weighing: Weighing) -> Self {
        Self { streams, previous: None, weighing }
    }

    /// Adds any pending sublayer output, and returns the streams as one value, `[n, d]`.
    pub fn materialize(self, g: &mut Builder) -> Value {
        let Self { streams, previous, .. } = self;
        previous.map_or(streams, |previous| g.add::<1>(UnfoldStreams { streams, previous })[0])
    }

    /// Continues with new streams that were computed from the result of [`Self::materialize`].
    pub fn replaced(self, streams: Value) -> Self {
        Self::new(streams, self.weighing)
    }

    fn sum(self, g: &mut Builder, norm: Option<RmsNorm>) -> Value {
        let streams = self.materialize(g);
        let weights = self.weighing.value().expect("a layer has left its weights");
        g.add::<1>(SumStreams { streams, weights, norm })[0]
    }
}

impl LastFold {
    pub fn load(w: &mut Weights, config: &Config) -> Self {
        match config.generation {
            Generation::V4 => Self::Own(HyperConnection::load(w, config, "hc_head", "norm")),
            Generation::V41 => Self::Lagged(w.norm("norm")),
        }
    }

    /// The streams that enter the first layer.
    pub fn begin(&self, streams: Value) -> Streams {
        Streams::new(streams, if matches!(self, Self::Own(_)) { Weighing::Computed } else { Weighing::First })
    }

    /// The final hidden state as one value, of which [`finish`](Self::finish) needs only the output rows. In V4 it is
    /// the streams, and in V4.1 their normed sum.
    pub fn materialize(&self, g: &mut Builder, streams: Streams) -> Value {
        match *self {
            Self::Own(_) => streams.materialize(g),
            Self::Lagged(norm) => streams.sum(g, Some(norm)),
        }
    }

    /// The LM head's normed input, from rows of [`Self::materialize`]'s result.
    pub fn finish(&self, g: &mut Builder, x: Value) -> Value {
        if let Self::Own(fold) = self { fold.fold_last(g, self.begin(x), true) } else { x }
    }

    /// Folds the streams for the LM head but leaves out the final norm, which it returns.
    pub fn unnormed(&self, g: &mut Builder, streams: Streams) -> (Value, RmsNorm) {
        match self {
            Self::Own(fold) => (fold.fold_last(g, streams, false), fold.norm),
            Self::Lagged(norm) => (streams.sum(g, None), *norm),
        }
    }
}
