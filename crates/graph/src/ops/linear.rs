//! Embeddings, norms and dense matrices.

use serde::{Deserialize, Serialize};

use super::{Operand, Signature, operands};
use crate::{Bucket, Constant, Matrix, Value};

/// `weight * x / sqrt(mean(x²) + eps)`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RmsNorm {
    /// As wide as `x`.
    pub weight: Constant,
    /// Added to the mean square, to keep the divisor positive.
    pub eps: f32,
}

/// Each row's embedding, repeated: `[copies, d]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embed {
    /// `[vocabulary, d]`.
    pub table: Matrix,
    /// One for each residual stream.
    pub copies: usize,
}

impl Signature for Embed {
    fn widths(&self) -> Vec<usize> {
        vec![self.copies * self.table.cols]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Matrix: [self.table];)
    }
}

/// Keeps only the output rows of `x`: those whose logits are computed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gather {
    /// A value with all of the step's rows.
    pub x: Value,
}

impl Signature for Gather {
    fn widths(&self) -> Vec<usize> {
        assert!(self.x.width.is_multiple_of(4));
        vec![self.x.width]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.x];)
    }
}

/// A residual addition fused with the next sublayer's norm. Gives `a + scale * b`, and its RMS norm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Add {
    /// The residual, `[d]`.
    pub a: Value,
    /// The sublayer's output, `[d]`. With `weights`, the outputs of [`Experts`](super::Experts), which are summed
    /// first: `[k + 1, d]`, or `[k, d]` without a shared expert.
    pub b: Value,
    /// The routed experts' weights, `[k]`.
    pub weights: Option<Value>,
    /// Granite's `residual_multiplier`; 1 for other models.
    pub scale: f32,
    /// Its weight is `[d]`.
    pub norm: RmsNorm,
}

impl Add {
    /// The routed experts' outputs in `b`, each of which has a weight.
    pub fn choices(&self) -> usize {
        self.weights.map_or(0, |weights| weights.width)
    }

    /// Whether `b` ends with a part that has no weight: a shared expert's output, or a dense sublayer's.
    pub fn has_unweighted_part(&self) -> bool {
        self.b.width > self.choices() * self.a.width
    }
}

impl Signature for Add {
    fn widths(&self) -> Vec<usize> {
        let parts = self.choices() + usize::from(self.has_unweighted_part());
        assert!(parts * self.a.width == self.b.width && self.a.width.is_multiple_of(4));
        assert!(self.norm.weight.len == self.a.width);
        vec![self.a.width; 2]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.a, self.b], self.weights; Constant: [self.norm.weight];)
    }
}

/// `x + bias`, or the GELU of that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bias {
    /// `[d]`.
    pub x: Value,
    /// `[d]`.
    pub bias: Constant,
    /// Whether GELU is applied: the exact one, with the error function.
    pub gelu: bool,
}

impl Signature for Bias {
    fn widths(&self) -> Vec<usize> {
        assert!(self.x.width == self.bias.len && self.x.width.is_multiple_of(4));
        vec![self.x.width]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.x]; Constant: [self.bias];)
    }
}

/// `factor * x`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scale {
    /// `[d]`.
    pub x: Value,
    /// Multiplies every value.
    pub factor: f32,
}

impl Signature for Scale {
    fn widths(&self) -> Vec<usize> {
        assert!(self.x.width.is_multiple_of(4));
        vec![self.x.width]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.x];)
    }
}

/// An RMS norm of each row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Norm {
    /// `[d]`.
    pub x: Value,
    /// Its weight is `[d]`.
    pub norm: RmsNorm,
}

impl Signature for Norm {
    fn widths(&self) -> Vec<usize> {
        assert!(self.x.width == self.norm.weight.len && self.x.width.is_multiple_of(4));
        vec![self.x.width]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.x]; Constant: [self.norm.weight];)
    }
}

/// Linear layers that share an input: `matrix · x` for each matrix, with one result each. A GEMM for prefill rows, and
/// a mat-vec for decode rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Project {
    /// `[groups, n]`. The first `cols` values of each group are read.
    pub x: Value,
    /// Each `[rows, cols]`, in any mix of formats.
    pub matrices: Vec<Matrix>,
    /// Above 1 the matrices are block-diagonal: the g-th group of their rows reads the g-th group of `x`. A matrix may
    /// then also come as one tensor for each group.
    pub groups: usize,
}

impl Project {
    /// Values from one group of `x` to the next.
    pub fn share(&self) -> usize {
        self.x.width / self.groups
    }
}

impl Signature for Project {
    fn widths(&self) -> Vec<usize> {
        let fits = |m: &Matrix| {
            m.cols == self.matrices[0].cols
                && m.cols <= self.share()
                && (m.count == self.groups || (m.count == 1 && m.rows.is_multiple_of(self.groups)))
        };
        assert!(self.x.width.is_multiple_of(4 * self.groups) && self.matrices.iter().all(fits));
        self.matrices.iter().map(|matrix| matrix.count * matrix.rows).collect()
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.x]; Matrix: self.matrices.clone();)
    }

    fn work(&self, _: &Bucket) -> usize {
        self.matrices.iter().map(|matrix| matrix.count * matrix.rows * matrix.cols).sum()
    }
}

/// `silu(min(gate · x, limit)) * clamp(up · x, -limit, limit)`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SwiGlu {
    /// `[cols]`.
    pub x: Value,
    /// `[rows, cols]`.
    pub gate: Matrix,
    /// `[rows, cols]`.
    pub up: Matrix,
    /// The clamp, or `f32::MAX` for none: Metal's fast maths does not keep infinities.
    pub limit: f32,
}

impl Signature for SwiGlu {
    fn widths(&self) -> Vec<usize> {
        assert!(
            [self.gate, self.up]
                .iter()
                .all(|m| (m.count, m.rows, m.cols) == (1, self.gate.rows, self.x.width))
        );
        vec![self.gate.rows]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.x]; Matrix: [self.gate, self.up];)
    }

    fn work(&self, _: &Bucket) -> usize {
        2 * self.gate.rows * self.gate.cols
    }
}

/// The argmax of each slice of a row, for greedy decoding: the device searches in parallel, and the host reads little.
///
/// Gives the index in the row of each slice's first largest value, `[slices]`, and those values, `[slices]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArgMax {
    /// `[n]`.
    pub x: Value,
}

impl ArgMax {
    /// Values in a slice.
    pub const SLICE: usize = 2048;
    /// The index that is given for a slice with a NaN or an infinity. Its value is 0.
    pub const NOT_FINITE: u32 = 1 << 30;
}

impl Signature for ArgMax {
    fn widths(&self) -> Vec<usize> {
        vec![self.x.width.div_ceil(Self::SLICE); 2]
    }

    fn operands(&self) -> Vec<Operand> {
        operands!(Value: [self.x];)
    }
}
