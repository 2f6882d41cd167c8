//! Hyper-connections (mHC), and the other ops on residual streams.

use minke_graph::Value;
use minke_graph::ops::{Engram, FoldStreams, Join, Sublayer, SumStreams, UnfoldStreams, Weighing};

use super::linear::multiply;
use super::{accumulate, dot, inverse_rms, rms_norm, sigmoid, softmax, sum_parts};
use crate::frame::{Frame, Output};

pub(super) fn fold_streams(op: &FoldStreams, frame: &Frame, out: &mut Output) {
    for (r, mut results) in out.parts().into_iter().enumerate() {
        unfold(op.streams, op.previous, frame, r, results[1]);
        let mix = multiply(frame.tensor(op.projection, 0), results[1]);
        fold(op, frame, r, &mix, &mut results);
    }
}

/// The mHC pre-mix for one row. Given its updated streams in `results[1]` and their projection `mix`, fills the other
/// results.
#[inline(always)]
pub(crate) fn fold(op: &FoldStreams, frame: &Frame, r: usize, mix: &[f32], results: &mut [&mut [f32]]) {
    let [x, streams, rest @ ..] = results else { unreachable!("a fold has at least two results") };
    let n = op.count();
    let base = frame.constant(op.base);
    let scale = frame.constant(op.scale);
    let normed = inverse_rms(streams, op.norm.eps);
    let logit = |part: usize, i: usize| scale[part] * mix[part * n + i] * normed + base[part * n + i];
    let fold_weight = |i: usize| sigmoid(logit(0, i)) + op.eps;

    x.fill(0.0);
    for (i, stream) in streams.chunks(x.len()).enumerate() {
        let weight = match op.weighing {
            Weighing::Computed => fold_weight(i),
            Weighing::First => f32::from(i == 0),
            Weighing::Lagged(weights) => frame.row(weights, r)[i],
        };
        accumulate(x, weight, stream);
    }
    if op.normed {
        rms_norm(x, op.norm, frame);
    }

    if let [_, weights] = rest {
        for (i, weight) in weights.iter_mut().enumerate() {
            *weight = fold_weight(i);
        }
    }
    if let (Some(sinkhorn), [shares, ..]) = (op.sinkhorn, rest) {
        let (sublayer, matrix) = shares.split_at_mut(n);
        for (j, share) in sublayer.iter_mut().enumerate() {
            *share = 2.0 * sigmoid(logit(1, j));
        }
        for (ij, share) in matrix.iter_mut().enumerate() {
            *share = logit(2, ij);
        }
        sinkhorn_knopp(matrix, n, sinkhorn.rounds, op.eps);
    }
}

/// Sinkhorn-Knopp on an `n` by `n` matrix of logits.
fn sinkhorn_knopp(matrix: &mut [f32], n: usize, rounds: usize, eps: f32) {
    // Line `a` has its element `b` at `a * across + b * along`.
    let normalise = |matrix: &mut [f32], across: usize, along: usize| {
        for a in 0..n {
            let sum = (0..n).map(|b| matrix[a * across + b * along]).sum::<f32>() + eps;
            for b in 0..n {
                matrix[a * across + b * along] /= sum;
            }
        }
    };
    for row in matrix.chunks_mut(n) {
        softmax(row);
    }
    for share in matrix.iter_mut() {
        *share += eps;
    }
    normalise(matrix, 1, n);
    for _ in 1..rounds {
        normalise(matrix, n, 1);
        normalise(matrix, 1, n);
    }
}

pub(super) fn unfold_streams(op: &UnfoldStreams, frame: &Frame, out: &mut Output) {
    for r in out.rows() {
        unfold(op.streams, Some(op.previous), frame, r, out.row(0, r));
    }
}

/// The mHC post-mix for one row: writes the residual streams with the previous sublayer's output mixed in.
#[inline(always)]
pub(crate) fn unfold(streams: Value, previous: Option<Sublayer>, frame: &Frame, r: usize, out: &mut [f32]) {
    let streams = frame.row(streams, r);
    let Some(previous) = previous else { return out.copy_from_slice(streams) };
    let d = streams.len() / previous.stream_count();
    let shares = frame.row(previous.shares, r);
    let y = sum_parts(previous.parts, previous.weights, d, frame, r);
    for (j, stream) in out.chunks_mut(d).enumerate() {
        stream.fill(0.0);
        for (i, source) in std::iter::once(&y[..]).chain(streams.chunks(d)).enumerate() {
            accumulate(stream, shares[i * streams.len() / d + j], source);
        }
    }
}

pub(super) fn sum_streams(op: &SumStreams, frame: &Frame, out: &mut Output) {
    for r in out.rows() {
        let x = out.row(0, r);
        x.fill(0.0);
        for (&weight, stream) in frame.row(op.weights, r).iter().zip(frame.row(op.streams, r).chunks(x.len()))
        {
            accumulate(x, weight, stream);
        }
        if let Some(norm) = op.norm {
            rms_norm(x, norm, frame);
        }
    }
}

pub(super) fn join(op: &Join, frame: &Frame, out: &mut Output) {
    out.words.fill(0.0);
    for r in out.rows() {
        for (&part, y) in op.parts.iter().zip(out.row(0, r).chunks_mut(op.width)) {
            let share = op.width as f32 / part.width as f32;
            for stream in frame.row(part, r).chunks(op.width) {
                accumulate(y, share, stream);
            }
            if let Some(addend) = op.addend {
                accumulate(y, 1.0, frame.row(addend, r));
            }
        }
    }
}

pub(crate) fn engram(op: &Engram, frame: &Frame, out: &mut Output) {
    let d = op.width();
    for r in out.rows() {
        let (keys, value) = frame.row(op.memory, r).split_at(op.streams.width);
        let streams = out.row(0, r);
        streams.copy_from_slice(frame.row(op.streams, r));
        for ((stream, key), gate) in
            streams.chunks_mut(d).zip(keys.chunks(d)).zip(frame.constant(op.gate).chunks(d))
        {
            let gated: Vec<_> = key.iter().zip(gate).map(|(key, gate)| key * gate).collect();
            let matched = dot(stream, &gated) * inverse_rms(stream, op.eps) * inverse_rms(key, op.eps);
            let root = (matched.abs() / (d as f32).sqrt()).max(1e-6).sqrt();
            accumulate(stream, sigmoid(if matched < 0.0 { -root } else { root }), value);
        }
    }
}
