//! The reference implementations, which define what each op means. They are written for reading: one row at a time,
//! with long sums in F64.

pub(crate) mod attention;
pub(crate) mod experts;
pub(crate) mod indexer;
pub(crate) mod linear;
mod shortlist;
pub(crate) mod streams;

use minke_graph::ops::{Op, RmsNorm};
use minke_graph::{Pairing, Rope, Value};

use crate::caches::Caches;
use crate::frame::{Frame, Output};

pub(crate) fn run(op: &Op, frame: &Frame, caches: &mut Caches, out: &mut Output) {
    match op {
        Op::Embed(op) => linear::embed(op, frame, out),
        Op::Gather(op) => linear::gather(op, frame, out),
        Op::Add(op) => linear::add(op, frame, out),
        Op::Bias(op) => linear::bias(op, frame, out),
        Op::Scale(op) => linear::scale(op, frame, out),
        Op::Norm(op) => linear::norm(op, frame, out),
        Op::Project(op) => linear::project(op, frame, out),
        Op::SwiGlu(op) => linear::swiglu(op, frame, out),
        Op::ArgMax(op) => linear::arg_max(op, frame, out),
        Op::Shortlist(op) => shortlist::shortlist(op, frame, out),
        Op::FoldStreams(op) => streams::fold_streams(op, frame, out),
        Op::UnfoldStreams(op) => streams::unfold_streams(op, frame, out),
        Op::SumStreams(op) => streams::sum_streams(op, frame, out),
        Op::Join(op) => streams::join(op, frame, out),
        Op::Engram(op) => streams::engram(op, frame, out),
        Op::Store(op) => attention::store(op, frame, caches, out),
        Op::Recall(op) => attention::recall(op, frame, caches, out),
        Op::Compress(op) => attention::compress(op, frame, caches, out),
        Op::IndexScores(op) => indexer::index_scores(op, frame, caches, out),
        Op::TopK(op) => indexer::top_k(op, frame, out),
        Op::SparseAttention(op) => attention::sparse_attention(op, frame, caches, out),
        Op::Route(op) => experts::route(op, frame, out),
        Op::Experts(op) => experts::experts(op, &frame.experts(op), frame, out),
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    // Several sums, so that no addition waits for the one before.
    let mut sums = [0.0; 8];
    let mut add = |a: &[f32], b: &[f32]| {
        for (sum, (&a, &b)) in sums.iter_mut().zip(a.iter().zip(b)) {
            *sum += f64::from(a) * f64::from(b);
        }
    };
    let (whole, rest) = a.as_chunks::<8>();
    for (a, b) in whole.iter().zip(b.as_chunks::<8>().0) {
        add(a, b);
    }
    add(rest, &b[8 * whole.len()..]);
    sums.iter().sum::<f64>() as f32
}

/// `sum += weight * x`.
#[inline]
fn accumulate(sum: &mut [f32], weight: f32, x: &[f32]) {
    for (sum, x) in sum.iter_mut().zip(x) {
        *sum += weight * x;
    }
}

/// A sublayer's output for row `r`, `[d]`. It starts from the unweighted last part (a shared expert's or a dense
/// sublayer's), or from zero if there is none, and adds each routed expert's part times its weight, in order.
#[inline(always)]
fn sum_parts(parts: Value, weights: Option<Value>, d: usize, frame: &Frame, r: usize) -> Vec<f32> {
    let weights = weights.map_or(&[][..], |weights| frame.row(weights, r));
    let (weighted, unweighted) = frame.row(parts, r).split_at(weights.len() * d);
    let mut sum = if unweighted.is_empty() { vec![0.0; d] } else { unweighted.to_vec() };
    for (&weight, part) in weights.iter().zip(weighted.chunks(d)) {
        accumulate(&mut sum, weight, part);
    }
    sum
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

fn softmax(logits: &mut [f32]) {
    let max = logits.iter().copied().fold(f32::MIN, f32::max);
    for logit in logits.iter_mut() {
        *logit = (*logit - max).exp();
    }
    let sum = logits.iter().copied().map(f64::from).sum::<f64>() as f32;
    for weight in logits.iter_mut() {
        *weight /= sum;
    }
}

fn inverse_rms(x: &[f32], eps: f32) -> f32 {
    1.0 / (dot(x, x) / x.len() as f32 + eps).sqrt()
}

fn rms_norm(x: &mut [f32], norm: RmsNorm, frame: &Frame) {
    let scale = inverse_rms(x, norm.eps);
    for (x, weight) in x.iter_mut().zip(frame.constant(norm.weight)) {
        *x = *x * scale * weight;
    }
}

/// Applies RoPE to the end of a head, or with a `direction` of -1 its inverse.
pub(crate) fn rotate(head: &mut [f32], rope: Rope, rope_cos_sin: &[[f32; 2]], direction: f32) {
    let start = head.len() - rope.dims;
    for (k, &[cos, sin]) in rope_cos_sin.iter().enumerate() {
        let (i, j) = match rope.pairing {
            Pairing::Adjacent => (start + 2 * k, start + 2 * k + 1),
            Pairing::Halves => (start + k, start + k + rope.dims / 2),
        };
        let sin = sin * direction;
        let [x, y] = [i, j].map(|index| head[index]);
        head[i] = x * cos - y * sin;
        head[j] = x * sin + y * cos;
    }
}

/// The positions of the `k` best scores, best first. Ties go to the lower position.
fn best(scores: &[f32], k: usize) -> Vec<usize> {
    // Adding zero turns -0 into 0.
    let order = |a: &usize, b: &usize| (scores[*b] + 0.0).total_cmp(&(scores[*a] + 0.0)).then(a.cmp(b));
    let mut positions: Vec<_> = (0..scores.len()).collect();
    if k < positions.len() {
        positions.select_nth_unstable_by(k, order);
        positions.truncate(k);
    }
    positions.sort_by(order);
    positions
}
