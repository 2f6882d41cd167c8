use std::collections::BTreeMap;
use std::ops::Range;

use minke_formats::Tensor;
use minke_graph::ops::{Experts, Project, SwiGlu};

use super::parallel;
use super::simd::{self, PANEL};
use crate::frame::{Frame, Output};
use crate::twin::linear::activate;

/// Outputs in one thread's task.
const TASK: usize = 64;

pub(super) fn project(op: &Project, frame: &Frame, out: &mut Output) {
    let x = frame.rows(op.x);
    for (result, &matrix) in op.matrices.iter().enumerate() {
        let share = matrix.count * matrix.rows / op.groups;
        for group in 0..op.groups {
            let x: Vec<_> = x.iter().map(|row| &row[group * matrix.cols..][..matrix.cols]).collect();
            let outputs = group * share..(group + 1) * share;
            let (tensor, first) =
                (frame.tensor(matrix, outputs.start / matrix.rows), outputs.start % matrix.rows);
            let y = across(first..first + share, x.len(), |part| multiply(tensor, part, &x));
            for (r, y) in y.chunks(share).enumerate() {
                out.row(result, r)[outputs.clone()].copy_from_slice(y);
            }
        }
    }
}

pub(super) fn swiglu(op: &SwiGlu, frame: &Frame, out: &mut Output) {
    let y = gated(frame.tensor(op.gate, 0), frame.tensor(op.up, 0), op.limit, &frame.rows(op.x));
    for (r, y) in y.chunks(op.gate.rows).enumerate() {
        out.row(0, r).copy_from_slice(y);
    }
}

/// Each expert is decoded once, for all the rows that chose it.
pub(super) fn experts(op: &Experts, frame: &Frame, out: &mut Output) {
    let mut chosen_by: BTreeMap<u32, Vec<(usize, usize)>> = BTreeMap::new();
    for r in out.rows() {
        for (choice, &expert) in frame.ids(op.choices, r).iter().enumerate() {
            chosen_by.entry(expert).or_default().push((r, choice));
        }
    }
    let d = op.x.width;
    for (expert, places) in chosen_by {
        let [gate, up, down] = [op.gate, op.up, op.down].map(|matrix| frame.tensor(matrix, expert as usize));
        let x: Vec<_> = places.iter().map(|&(r, _)| frame.row(op.x, r)).collect();
        let hidden = gated(gate, up, op.limit, &x);
        let hidden: Vec<_> = hidden.chunks(op.gate.rows).collect();
        let y = across(0..d, x.len(), |part| multiply(down, part, &hidden));
        for (&(r, choice), y) in places.iter().zip(y.chunks(d)) {
            out.row(0, r)[choice * d..][..d].copy_from_slice(y);
        }
    }
}

/// `[x.len(), hidden]`.
fn gated(gate: &Tensor, up: &Tensor, limit: f32, x: &[&[f32]]) -> Vec<f32> {
    across(0..gate.rows(), x.len(), |part| {
        let pairs = multiply(gate, part.clone(), x).into_iter().zip(multiply(up, part, x));
        pairs.map(|(gate, up)| activate(gate, up, limit)).collect()
    })
}

/// Shares `outputs` among the threads, and joins their `[rows, part]` into `[rows, outputs]`.
fn across(
    outputs: Range<usize>,
    rows: usize,
    task: impl Fn(Range<usize>) -> Vec<f32> + Send + Sync,
) -> Vec<f32> {
    let part = |i: usize| outputs.start + i * TASK..outputs.end.min(outputs.start + (i + 1) * TASK);
    let parts = parallel(outputs.len().div_ceil(TASK), |i| task(part(i)));
    let mut joined = Vec::with_capacity(rows * outputs.len());
    for r in 0..rows {
        for part in &parts {
            joined.extend_from_slice(&part[r * part.len() / rows..][..part.len() / rows]);
        }
    }
    joined
}

/// Some rows of `matrix` against each of `x`: `[x.len(), outputs]`.
fn multiply(matrix: &Tensor, outputs: Range<usize>, x: &[&[f32]]) -> Vec<f32> {
    // Few rows want the decoded weights in the nearest cache; many want each row reused while it is there.
    let batch = if x.len() > 3 { 4 * PANEL } else { PANEL };
    let mut weights = vec![0.0; batch * matrix.cols()];
    let mut y = vec![0.0; x.len() * outputs.len()];
    for first in outputs.clone().step_by(batch) {
        let weights = &mut weights[..batch.min(outputs.end - first) * matrix.cols()];
        simd::decode(matrix, first, weights);
        simd::products(weights, x, y.get_mut(first - outputs.start..).unwrap_or_default(), outputs.len());
    }
    y
}
