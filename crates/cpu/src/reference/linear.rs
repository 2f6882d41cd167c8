//! Embeddings, norms and dense matrices.

use minke_formats::Tensor;
use minke_graph::ops::{Add, ArgMax, Bias, Embed, Gather, Norm, Project, Scale, SwiGlu};

use super::{dot, rms_norm, sigmoid, sum_parts};
use crate::frame::{Frame, Output};

pub(super) fn embed(op: &Embed, frame: &Frame, out: &mut Output) {
    for (r, row) in frame.step.rows.iter().enumerate() {
        for copy in out.row(0, r).chunks_mut(op.table.cols) {
            match &row.embedding {
                Some(embedding) => copy.copy_from_slice(embedding),
                None => frame.tensor(op.table, 0).decode_row(row.token as usize, copy),
            }
        }
    }
}

pub(super) fn gather(op: &Gather, frame: &Frame, out: &mut Output) {
    for (r, source) in frame.step.output_indices().enumerate() {
        out.row(0, r).copy_from_slice(frame.row(op.x, source));
    }
}

pub(crate) fn add(op: &Add, frame: &Frame, out: &mut Output) {
    for r in out.rows() {
        let mut sum = sum_parts(op.b, op.weights, op.a.width, frame, r);
        for (value, residual) in sum.iter_mut().zip(frame.row(op.a, r)) {
            *value = residual + op.scale * *value;
        }
        for result in 0..2 {
            out.row(result, r).copy_from_slice(&sum);
        }
        rms_norm(out.row(1, r), op.norm, frame);
    }
}

pub(super) fn bias(op: &Bias, frame: &Frame, out: &mut Output) {
    let gelu = |x: f32| x / 2.0 * (1.0 + libm::erff(x / std::f32::consts::SQRT_2));
    for r in out.rows() {
        for ((y, x), bias) in out.row(0, r).iter_mut().zip(frame.row(op.x, r)).zip(frame.constant(op.bias)) {
            *y = if op.gelu { gelu(x + bias) } else { x + bias };
        }
    }
}

pub(super) fn scale(op: &Scale, frame: &Frame, out: &mut Output) {
    for r in out.rows() {
        for (y, x) in out.row(0, r).iter_mut().zip(frame.row(op.x, r)) {
            *y = op.factor * x;
        }
    }
}

pub(crate) fn norm(op: &Norm, frame: &Frame, out: &mut Output) {
    for r in out.rows() {
        out.row(0, r).copy_from_slice(frame.row(op.x, r));
        rms_norm(out.row(0, r), op.norm, frame);
    }
}

pub(super) fn project(op: &Project, frame: &Frame, out: &mut Output) {
    for (result, &matrix) in op.matrices.iter().enumerate() {
        for r in out.rows() {
            let x = Vec::from_iter(frame.row(op.x, r).chunks(op.share()).map(|share| &share[..matrix.cols]))
                .concat();
            let shares = x.chunks(x.len() / matrix.count);
            for (i, (x, y)) in shares.zip(out.row(result, r).chunks_mut(matrix.rows)).enumerate() {
                y.copy_from_slice(&multiply(frame.tensor(matrix, i), x));
            }
        }
    }
}

pub(super) fn swiglu(op: &SwiGlu, frame: &Frame, out: &mut Output) {
    let gate = frame.tensor(op.gate, 0);
    let up = frame.tensor(op.up, 0);
    for r in out.rows() {
        out.row(0, r).copy_from_slice(&gated(gate, up, op.limit, frame.row(op.x, r)));
    }
}

pub(crate) fn arg_max(op: &ArgMax, frame: &Frame, out: &mut Output) {
    for r in out.rows() {
        for (slice, x) in frame.row(op.x, r).chunks(ArgMax::SLICE).enumerate() {
            let peak = x.iter().copied().fold(f32::MIN, f32::max);
            let found =
                x.iter().position(|&value| value == peak).filter(|_| x.iter().all(|value| value.is_finite()));
            out.row(0, r)[slice] =
                f32::from_bits(found.map_or(ArgMax::NOT_FINITE, |at| (slice * ArgMax::SLICE + at) as u32));
            out.row(1, r)[slice] = found.map_or(0.0, |at| x[at]);
        }
    }
}

/// `matrix · x`; block-diagonal if `x` is wider than the matrix.
pub(super) fn multiply(matrix: &Tensor, x: &[f32]) -> Vec<f32> {
    let rows = matrix.rows();
    let cols = matrix.cols();
    let group_rows = rows / (x.len() / cols);
    let mut weights = vec![0.0; cols];
    let output = |row| {
        matrix.decode_row(row, &mut weights);
        dot(&weights, &x[row / group_rows * cols..][..cols])
    };
    (0..rows).map(output).collect()
}

/// The first half of a SwiGLU MLP: the activations that the down projection takes.
pub(super) fn gated(gate: &Tensor, up: &Tensor, limit: f32, x: &[f32]) -> Vec<f32> {
    multiply(gate, x).into_iter().zip(multiply(up, x)).map(|(gate, up)| activate(gate, up, limit)).collect()
}

fn activate(gate: f32, up: f32, limit: f32) -> f32 {
    let gate = gate.clamp(f32::MIN, limit);
    gate * sigmoid(gate) * up.clamp(-limit, limit)
}
