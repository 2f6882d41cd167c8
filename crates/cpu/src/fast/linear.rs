//! The ops that multiply by weights. Each is a list of jobs, which are cut into tasks for all threads at once.

use std::ops::Range;

use minke_formats::Tensor;
use minke_graph::ops::{Experts, FoldStreams, Project, SwiGlu};
use minke_graph::{Matrix, Phase, Rows};

use super::floats::{clamp, exp};
use super::product::{Forms, Input, WeightRows, multiply};
use super::threads::{self, parallel};
use super::{Fast, Vectors};
use crate::experts::Expert;
use crate::frame::Output;
use crate::reference::streams::{fold, unfold};

/// The most weights in a task. With more, the last task would keep the other threads waiting.
const TASK: usize = 1 << 20;

/// Some rows of a matrix, to be multiplied by each input in `x`, with the results in the matching slice of `out`.
struct Job<'a> {
    matrix: &'a Tensor,
    /// For SwiGLU, where `matrix` is the gate: the up matrix, and the clamp.
    up: Option<(&'a Tensor, f32)>,
    rows: Range<usize>,
    x: Vec<&'a Input>,
    out: Vec<&'a mut [f32]>,
}

impl<'a> Job<'a> {
    fn new(matrix: &'a Tensor, up: Option<(&'a Tensor, f32)>) -> Self {
        Self { matrix, up, rows: 0..matrix.rows(), x: Vec::new(), out: Vec::new() }
    }

    fn with(mut self, pairs: impl IntoIterator<Item = (&'a Input, &'a mut [f32])>) -> Self {
        (self.x, self.out) = pairs.into_iter().unzip();
        self
    }

    fn weights(&self) -> usize {
        self.rows.len() * self.matrix.cols()
    }

    fn compute(&self, vectors: Vectors, rows: Range<usize>, out: &mut [&mut [f32]]) {
        let weights = |matrix| WeightRows::new(vectors, matrix, rows.clone());
        multiply(&weights(self.matrix), &self.x, out);
        let Some((up, limit)) = self.up else { return };
        let mut ups = vec![0.0; out.len() * rows.len()];
        multiply(&weights(up), &self.x, &mut Vec::from_iter(ups.chunks_mut(rows.len())));
        vectors.plain(
            #[inline(always)]
            || {
                for (gates, ups) in out.iter_mut().zip(ups.chunks(rows.len())) {
                    activate(gates, ups, limit);
                }
            },
        );
    }
}

#[inline(always)]
fn activate(gates: &mut [f32], ups: &[f32], limit: f32) {
    for (value, &up) in gates.iter_mut().zip(ups) {
        let gate = clamp(*value, f32::MIN, limit);
        *value = gate / (1.0 + exp(-gate)) * clamp(up, -limit, limit);
    }
}

impl Fast<'_> {
    fn run_jobs(&self, mut jobs: Vec<Job>) {
        jobs.retain(|job| !job.x.is_empty());
        let size = TASK.min(jobs.iter().map(Job::weights).sum::<usize>() / (4 * threads::count()));
        let outs = Vec::from_iter(jobs.iter_mut().map(|job| std::mem::take(&mut job.out)));
        let mut tasks = Vec::new();
        for (job, mut out) in jobs.iter().zip(outs) {
            let step = (size / job.matrix.cols()).max(1).next_multiple_of(4);
            for first in job.rows.clone().step_by(step) {
                let rows = first..job.rows.end.min(first + step);
                let parts = out.iter_mut().flat_map(|rest| rest.split_off_mut(..rows.len()));
                tasks.push((job, rows.clone(), Vec::from_iter(parts)));
            }
        }
        parallel(tasks, |(job, rows, mut out)| job.compute(self.vectors, rows, &mut out));
    }

    /// The forms in which these matrices take their input.
    fn forms(&self, matrices: &[Matrix]) -> Forms {
        Forms::of(matrices.iter().map(|&matrix| self.frame.tensor(matrix, 0).format()), self.rounds)
    }

    /// Prepares each row of `x`, which holds `count` inputs side by side, each with `cols` values at its start. A value that
    /// has only the output rows takes the decode arithmetic, as on a GPU.
    fn inputs(&self, rows: Rows, x: Vec<&[f32]>, count: usize, cols: usize, forms: Forms) -> Vec<Vec<Input>> {
        parallel(x.into_iter().zip(&self.frame.step.rows).collect(), |(x, row)| {
            let phase = if rows == Rows::All { row.phase } else { Phase::Decode };
            let share = x.len() / count;
            x.chunks(share).map(|x| Input::new(self.vectors, &x[..cols], phase, forms)).collect()
        })
    }

    pub(super) fn project(&self, op: &Project, out: &mut Output) {
        let x = self.inputs(
            op.x.rows,
            self.frame.rows(op.x),
            op.groups,
            op.matrices[0].cols,
            self.forms(&op.matrices),
        );
        let mut jobs = Vec::new();
        let mut out = out.parts();
        for (result, &matrix) in op.matrices.iter().enumerate() {
            let share = matrix.count * matrix.rows / op.groups;
            for group in 0..op.groups {
                let tensor = self.frame.tensor(matrix, group * share / matrix.rows);
                let first = group * share % matrix.rows;
                let places = out.iter_mut().flat_map(|row| row[result].split_off_mut(..share));
                let job = Job { rows: first..first + share, ..Job::new(tensor, None) };
                jobs.push(job.with(x.iter().map(|row| &row[group]).zip(places)));
            }
        }
        self.run_jobs(jobs);
    }

    pub(super) fn swiglu(&self, op: &SwiGlu, out: &mut Output) {
        let x = self.inputs(op.x.rows, self.frame.rows(op.x), 1, op.gate.cols, self.forms(&[op.gate, op.up]));
        let job = Job::new(self.frame.tensor(op.gate, 0), Some((self.frame.tensor(op.up, 0), op.limit)));
        self.run_jobs(vec![job.with(x.iter().flatten().zip(out.parts().into_iter().flatten()))]);
    }

    /// Each expert is decoded once, for all the rows that chose it.
    pub(crate) fn experts(&self, op: &Experts, experts: &[Expert], out: &mut Output) {
        let gated = Vec::from_iter(experts.iter().flat_map(|expert| [expert.mlp.gate, expert.mlp.up]));
        let x = self.inputs(Rows::All, self.frame.rows(op.x), 1, op.routed.gate.cols, self.forms(&gated));
        let mut hidden = Vec::from_iter(
            experts.iter().map(|expert| vec![0.0; expert.places.len() * expert.mlp.gate.rows]),
        );
        let jobs = experts.iter().zip(&mut hidden).map(
            |(Expert { weights: [gate, up, _], mlp, places }, hidden)| {
                let pairs = places.iter().map(|&(row, _)| &x[row][0]).zip(hidden.chunks_mut(gate.rows()));
                Job::new(gate, Some((up, mlp.limit))).with(pairs)
            },
        );
        self.run_jobs(jobs.collect());

        let hidden =
            parallel(experts.iter().zip(hidden).collect(), |(expert, hidden)| {
                let forms = Forms::of([expert.weights[2].format()], self.rounds);
                let rows = expert.places.iter().zip(hidden.chunks(expert.mlp.gate.rows));
                Vec::from_iter(rows.map(|(&(row, _), x)| {
                    Input::new(self.vectors, x, self.frame.step.rows[row].phase, forms)
                }))
            });
        let parts = out.results[0].width / op.x.width;
        let mut targets = Vec::from_iter(out.words.chunks_mut(op.x.width));
        let jobs = experts.iter().zip(&hidden).map(|(expert, hidden)| {
            let targets =
                expert.places.iter().map(|&(row, part)| std::mem::take(&mut targets[row * parts + part]));
            Job::new(expert.weights[2], None).with(hidden.iter().zip(targets))
        });
        self.run_jobs(jobs.collect());
    }

    pub(super) fn fold_streams(&self, op: &FoldStreams, out: &mut Output) {
        let Self { frame, vectors, .. } = *self;
        let mut rows = out.parts();
        parallel(rows.iter_mut().enumerate().collect(), |(r, results)| {
            vectors.plain(
                #[inline(always)]
                || unfold(op.streams, op.previous, frame, r, results[1]),
            );
        });
        let streams = rows.iter().map(|results| &*results[1]).collect();
        let x = self.inputs(op.streams.rows, streams, 1, op.projection.cols, Forms::FLOATS);
        let mut mix = vec![0.0; rows.len() * op.projection.rows];
        let job = Job::new(frame.tensor(op.projection, 0), None);
        self.run_jobs(vec![job.with(x.iter().flatten().zip(mix.chunks_mut(op.projection.rows)))]);
        parallel(
            rows.iter_mut().zip(mix.chunks(op.projection.rows)).enumerate().collect(),
            |(r, (results, mix))| {
                vectors.plain(
                    #[inline(always)]
                    || fold(op, frame, r, mix, results),
                );
            },
        );
    }
}
