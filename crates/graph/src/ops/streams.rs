//! Manifold-constrained hyper-connections (mHC). The residual is `n` streams of width `d`. To *fold* is to mix them
//! into one input for a sublayer, and to *unfold* is to mix the sublayer's output back into them.

use serde::{Deserialize, Serialize};

use super::{MAX_STREAMS, Operand, RmsNorm, Signature, operands};
use crate::{Bucket, Constant, Matrix, Value};

/// Sinkhorn-Knopp, which makes a matrix doubly stochastic: a softmax along each row, then columns and rows are
/// normalised in turn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sinkhorn {
    /// How often the columns are normalised. The rows are normalised once less.
    pub rounds: usize,
}

/// A sublayer's output `y`, on its way into the residual streams:
/// `out[j] = shares[0][j] * y + Σ shares[1 + i][j] * streams[i]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sublayer {
    /// `[k + 1, d]`, where `y = parts[k] + Σ weights[c] * parts[c]`, summed in that order; `[k, d]` for an MoE without
    /// a shared expert, whose sum starts from zero. Summing here saves the experts a pass of their own.
    pub parts: Value,
    /// The routed experts' weights, `[k]`; `None` if k is 0.
    pub weights: Option<Value>,
    /// The mixing coefficients from [`FoldStreams`], `[1 + n, n]`: mHC's `H_post`, then `H_res`.
    pub shares: Value,
}

impl Sublayer {
    /// `k`, the number of weighted parts.
    pub fn choices(&self) -> usize {
        self.weights.map_or(0, |weights| weights.width)
    }

    /// `n`, the number of residual streams.
    pub fn stream_count(&self) -> usize {
        // n² ≤ (1 + n) * n < (n + 1)².
        self.shares.width.isqrt()
    }

    /// Whether `parts` ends with one that has no weight, given the residual streams that it is added to, `[n, d]`.
    pub fn has_unweighted_part(&self, streams: Value) -> bool {
        self.parts.width > self.choices() * (streams.width / self.stream_count())
    }

    fn fits(&self, streams: Value) -> bool {
        let n = self.stream_count();
        let d = streams.width / n;
        let parts = self.choices() + usize::from(self.has_unweighted_part(streams));
        d.is_multiple_of(4)
            && [self.parts, streams, self.shares].map(|value| value.width) == [parts * d, n * d, (1 + n) * n]
    }

    fn values(self) -> impl Iterator<Item = Value> {
        [self.parts, self.shares].into_iter().chain(self.weights)
    }
}

/// Which weights (mHC's `H_pre`) fold the residual streams into a sublayer's input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Weighing {
    /// The weights that this fold computes.
    Computed,
    /// 1 for the first stream, and 0 for the others.
    First,
    /// The weights that the previous fold computed, `[n]`.
    Lagged(Value),
}

impl Weighing {
    /// Whether the weights that this fold computes are left for the next fold to use.
    pub fn lags(self) -> bool {
        !matches!(self, Self::Computed)
    }

    /// The previous fold's weights, if they are used.
    pub fn value(self) -> Option<Value> {
        if let Self::Lagged(weights) = self { Some(weights) } else { None }
    }
}

/// The hyper-connection (mHC) mix between two sublayers: adds the output of one to the residual streams, and folds them
/// into the normed input of the next.
///
/// With `m = projection · streams / rms(streams)`, stream i weighs `sigmoid(scale[0] * m[i] + base[i]) + eps`. Gives
/// the input, `[d]`, and the updated streams, `[n, d]`. With `sinkhorn`, a third result has the next
/// [`Sublayer::shares`], `[1 + n, n]`: the sublayer's share in each stream, then each stream's. If the weighing lags, a
/// fourth has the weights that this fold computed, `[n]`. Nothing is rounded at any precision.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoldStreams {
    /// `[n, d]`.
    pub streams: Value,
    /// The previous sublayer's output, which is added to the streams first.
    pub previous: Option<Sublayer>,
    /// Which weights fold the streams. They may lag only with `sinkhorn`.
    pub weighing: Weighing,
    /// `[(2 + n) * n, n * d]` with `sinkhorn`, else `[n, n * d]`.
    pub projection: Matrix,
    /// A bias for each row of `projection`.
    pub base: Constant,
    /// `[3]` with `sinkhorn`, else `[1]`.
    pub scale: Constant,
    /// Keeps weights and divisors positive.
    pub eps: f32,
    /// `None` before the output head, where nothing is unfolded.
    pub sinkhorn: Option<Sinkhorn>,
    /// Its weight is `[d]`; its `eps` serves `rms(streams)` too.
    pub norm: RmsNorm,
    /// Whether `norm` is applied to the input.
    pub normed: bool,
}

impl FoldStreams {
    /// Values of the streams in one partial sum (split-K). Unsplit, the projection has too few rows to occupy a device.
    pub const SLICE: usize = 128;

    /// `n`, the number of residual streams.
    pub fn count(&self) -> usize {
        self.streams.width / self.norm.weight.len
    }

    /// Slices in a row, and words for each: its share of the projection, and of the sum of squares.
    pub fn partial_sums(&self) -> [usize; 2] {
        [self.streams.width.div_ceil(Self::SLICE), (self.projection.rows + 1).next_multiple_of(4)]
    }
}

impl Signature for FoldStreams {
    fn widths(&self) -> Vec<usize> {
        let n = self.count();
        let d = self.norm.weight.len;
        let Matrix { count, rows, cols, .. } = self.projection;
        let (mix, scale) = if self.sinkhorn.is_some() { ((2 + n) * n, 3) } else { (n, 1) };
        assert!(n <= MAX_STREAMS && d.is_multiple_of(4) && self.streams.width == n * d);
        assert!(
            self.previous.is_none_or(|previous| previous.stream_count() == n && previous.fits(self.streams))
        );
        assert_eq!([count, rows, cols, self.base.len, self.scale.len], [1, mix, n * d, mix, scale]);
        assert!(self.sinkhorn.is_some() || !self.weighing.lags());
        assert!(self.weighing.value().is_none_or(|weights| weights.width == n));
        let shares = self.sinkhorn.map(|_| (1 + n) * n);
        [d, n * d].into_iter().chain(shares).chain(self.weighing.lags().then_some(n)).collect()
    }

    fn operands(&self) -> Vec<Operand> {
        operands! {
            Value: [self.streams], self.previous.into_iter().flat_map(Sublayer::values), self.weighing.value();
            Matrix: [self.projection];
            Constant: [self.base, self.scale, self.norm.weight];
        }
    }

    fn scratch(&self, bucket: &Bucket) -> usize {
        bucket.rows(self.streams.rows) * self.partial_sums().iter().product::<usize>()
    }
}

/// The second half of a hyper-connection on its own: adds a sublayer's output to the residual streams where no
/// [`FoldStreams`] follows at once. Gives `[n, d]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnfoldStreams {
    /// `[n, d]`.
    pub streams: Value,
    /// The sublayer's output and the mixing coefficients.
    pub previous: Sublayer,
}

impl UnfoldStreams {
    /// `d`, the width of one residual stream.
    pub fn width(&self) -> usize {
        self.streams.width / self.previous.stream_count()
    }
}

impl Signature for UnfoldStreams {
    fn widths(&self) -> Vec<usize> {
        assert!(self.previous.fits(self.streams));
        vec![self.streams.width]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.streams], self.previous.values();)
    }
}

/// The last fold of a model whose weighing [lags](Weighing::Lagged): `norm(Σ weights[i] * streams[i])`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SumStreams {
    /// `[n, d]`.
    pub streams: Value,
    /// `[n]`.
    pub weights: Value,
    /// Its weight is `[d]`.
    pub norm: Option<RmsNorm>,
}

impl Signature for SumStreams {
    fn widths(&self) -> Vec<usize> {
        let d = self.streams.width / self.weights.width;
        assert!(d.is_multiple_of(4) && self.streams.width == self.weights.width * d);
        assert!(self.norm.is_none_or(|norm| norm.weight.len == d));
        vec![d]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.streams, self.weights]; Constant: self.norm.map(|norm| norm.weight);)
    }
}

/// Concatenates values. Each part is first averaged over its residual streams, and gains any addend. Gives
/// `[parts, d]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    /// Each `[n, d]`, for any `n`.
    pub parts: Vec<Value>,
    /// `d`, the width of one stream.
    pub width: usize,
    /// Added to every part, `[d]`.
    pub addend: Option<Value>,
}

impl Signature for Join {
    fn widths(&self) -> Vec<usize> {
        let d = self.width;
        assert!(d.is_multiple_of(4) && self.parts.iter().all(|part| part.width.is_multiple_of(d)));
        assert!(self.addend.is_none_or(|addend| addend.width == d));
        vec![self.parts.len() * d]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: self.parts.clone(), self.addend;)
    }
}

/// Engram's gate: adds a value from the n-gram memory to each residual stream, as far as the stream matches its key.
/// Gives `[n, d]`.
///
/// With `m = Σ gate[i] * streams[i] * keys[i] / (rms(streams[i]) * rms(keys[i]) * sqrt(d))`, stream i takes
/// `sigmoid(±sqrt(max(|m|, 1e-6)))` of the value, with the sign of `m`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Engram {
    /// `[n, d]`.
    pub streams: Value,
    /// `[n + 1, d]`: a key for each stream, then the value.
    pub memory: Value,
    /// `[n, d]`.
    pub gate: Constant,
    /// The epsilon of both RMS norms.
    pub eps: f32,
}

impl Engram {
    /// `d`, the width of one residual stream.
    pub fn width(&self) -> usize {
        self.memory.width - self.streams.width
    }
}

impl Signature for Engram {
    fn widths(&self) -> Vec<usize> {
        let d = self.width();
        assert!(d.is_multiple_of(4) && self.streams.width.is_multiple_of(d));
        assert_eq!(self.gate.len, self.streams.width);
        vec![self.streams.width]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.streams, self.memory]; Constant: [self.gate];)
    }
}
