use minke_graph::ops::{FoldStreams, UnfoldStreams};

use super::{accumulate, inverse_rms, rms_norm, sigmoid, softmax};
use crate::frame::{Frame, Output};

pub(super) fn fold_streams(op: &FoldStreams, frame: &Frame, out: &mut Output) {
    let (n, base, scale) = (op.count(), frame.constant(op.base), frame.constant(op.scale));
    for r in out.rows() {
        let (streams, mix) = (frame.row(op.streams, r), frame.row(op.mix, r));
        let normed = inverse_rms(streams, op.norm.eps);
        let logit = |part: usize, i: usize| scale[part] * mix[part * n + i] * normed + base[part * n + i];

        let x = out.row(0, r);
        x.fill(0.0);
        for (i, stream) in streams.chunks(streams.len() / n).enumerate() {
            accumulate(x, sigmoid(logit(0, i)) + op.eps, stream);
        }
        rms_norm(x, op.norm, frame);

        if let Some(sinkhorn) = op.sinkhorn {
            let (sublayer, matrix) = out.row(1, r).split_at_mut(n);
            sublayer.iter_mut().enumerate().for_each(|(j, share)| *share = 2.0 * sigmoid(logit(1, j)));
            matrix.iter_mut().enumerate().for_each(|(ij, share)| *share = logit(2, ij));
            balance(matrix, n, sinkhorn.rounds, op.eps);
        }
    }
}

fn balance(matrix: &mut [f32], n: usize, rounds: usize, eps: f32) {
    // Line `a` has its element `b` at `a * across + b * along`.
    let normalise = |matrix: &mut [f32], across: usize, along: usize| {
        for a in 0..n {
            let sum = (0..n).map(|b| matrix[a * across + b * along]).sum::<f32>() + eps;
            (0..n).for_each(|b| matrix[a * across + b * along] /= sum);
        }
    };
    matrix.chunks_mut(n).for_each(softmax);
    matrix.iter_mut().for_each(|share| *share += eps);
    normalise(matrix, 1, n);
    for _ in 1..rounds {
        normalise(matrix, n, 1);
        normalise(matrix, 1, n);
    }
}

pub(super) fn unfold_streams(op: &UnfoldStreams, frame: &Frame, out: &mut Output) {
    let (n, d) = (op.count(), op.y.width);
    for r in out.rows() {
        let mut y = frame.row(op.y, r).to_vec();
        if let Some(routed) = op.routed {
            for (&weight, value) in
                frame.row(routed.weights, r).iter().zip(frame.row(routed.values, r).chunks(d))
            {
                accumulate(&mut y, weight, value);
            }
        }
        let shares = frame.row(op.shares, r);
        for (j, stream) in out.row(0, r).chunks_mut(d).enumerate() {
            stream.fill(0.0);
            for (i, source) in std::iter::once(&y[..]).chain(frame.row(op.streams, r).chunks(d)).enumerate() {
                accumulate(stream, shares[i * n + j], source);
            }
        }
    }
}
