//! Hyper-connections: a residual of `n` streams, folded into one for each sublayer.

use super::{MAX_STREAMS, Operand, RmsNorm, Signature, operands};
use crate::{Constant, Value};

/// Makes a matrix doubly stochastic: a softmax along each row, then columns and rows are normalised in turn.
#[derive(Clone, Copy, Debug)]
pub struct Sinkhorn {
    /// Times that the columns are normalised; the rows are once less.
    pub rounds: usize,
}

/// Folds the streams into a sublayer's normed input, `[d]`.
///
/// With `m = mix / rms(streams)`, stream i weighs `sigmoid(scale[0] * m[i] + base[i]) + eps`. With `sinkhorn`, a
/// second result says how to unfold: `[1 + n, n]`, the sublayer's share in each stream, then each stream's.
#[derive(Clone, Debug)]
pub struct FoldStreams {
    /// `[n, d]`.
    pub streams: Value,
    /// A projection of the streams, not yet normed: `[2 + n, n]` with `sinkhorn`, else `[n]`.
    pub mix: Value,
    /// As wide as `mix`.
    pub base: Constant,
    /// `[3]` with `sinkhorn`, else `[1]`.
    pub scale: Constant,
    /// Keeps weights and divisors positive.
    pub eps: f32,
    /// Absent at the head, where nothing is unfolded.
    pub sinkhorn: Option<Sinkhorn>,
    /// Its weight is `[d]`; its `eps` serves `rms(streams)` too.
    pub norm: RmsNorm,
}

impl FoldStreams {
    /// `n`.
    pub fn count(&self) -> usize {
        self.streams.width / self.norm.weight.len
    }
}

impl Signature for FoldStreams {
    fn widths(&self) -> Vec<usize> {
        let (n, d) = (self.count(), self.norm.weight.len);
        let (mix, scale) = if self.sinkhorn.is_some() { ((2 + n) * n, 3) } else { (n, 1) };
        assert!(n <= MAX_STREAMS && d.is_multiple_of(4) && self.streams.width == n * d);
        assert_eq!((self.mix.width, self.base.len, self.scale.len), (mix, mix, scale));
        std::iter::once(d).chain(self.sinkhorn.map(|_| (1 + n) * n)).collect()
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.streams, self.mix]; Constant: [self.base, self.scale, self.norm.weight];)
    }
}

/// `Σ weights[c] * values[c]`, summed in the order of `c`.
#[derive(Clone, Copy, Debug)]
pub struct Weighted {
    /// `[k, d]`.
    pub values: Value,
    /// `[k]`.
    pub weights: Value,
}

/// Mixes a sublayer's output into the streams: `[n, d]`, where `out[j] = shares[0][j] * y + Σ shares[1 + i][j] *
/// streams[i]`.
#[derive(Clone, Debug)]
pub struct UnfoldStreams {
    /// `[d]`.
    pub y: Value,
    /// Added to `y` on the way, which saves the experts a pass of their own.
    pub routed: Option<Weighted>,
    /// `[n, d]`.
    pub streams: Value,
    /// `[1 + n, n]`, from [`FoldStreams`].
    pub shares: Value,
}

impl UnfoldStreams {
    /// `n`.
    pub fn count(&self) -> usize {
        self.streams.width / self.y.width
    }
}

impl Signature for UnfoldStreams {
    fn widths(&self) -> Vec<usize> {
        let (n, d) = (self.count(), self.y.width);
        assert!(d.is_multiple_of(4) && (self.streams.width, self.shares.width) == (n * d, (1 + n) * n));
        assert!(self.routed.is_none_or(|routed| routed.values.width == routed.weights.width * d));
        vec![self.streams.width]
    }

    fn operands(&self) -> Vec<Operand> {
        let routed = self.routed.into_iter().flat_map(|routed| [routed.values, routed.weights]);
        operands!(Value: [self.y, self.streams, self.shares], routed;)
    }
}
