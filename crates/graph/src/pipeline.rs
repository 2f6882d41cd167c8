//! Cuts a step into micro-batches for pipeline parallelism. Ops are batch-invariant, so the results are bit for bit
//! those of the whole step.

use std::ops::Range;

use crate::{Bucket, Phase, Row, Step};

/// The rows that a mat-vec takes in one pass over its weights: their sums and four runs of weights fill a GPU thread's
/// registers. Fewer rows take as long, so a decode step is cut into no more micro-batches than it takes passes.
pub const PASS_ROWS: usize = 8;

impl Step {
    /// The rows of each micro-batch, divided evenly. If the step has prefill rows, its decode rows all go in the last
    /// one.
    pub(crate) fn cuts(&self, bucket: &Bucket) -> Vec<Range<usize>> {
        let all = self.rows.len();
        let prefill_rows = self.count(Phase::Prefill);
        let (rows, max_rows) =
            if prefill_rows > 0 { (prefill_rows, bucket.prefill_rows) } else { (all, PASS_ROWS) };
        let looks_ahead = self.rows.iter().any(|row| row.visible > row.position + 1);
        let parts = if looks_ahead { 1 } else { rows.div_ceil(max_rows) };
        let edge = |part: usize| if part == parts { all } else { rows * part / parts };
        (0..parts).map(|part| edge(part)..edge(part + 1)).collect()
    }

    /// A step with only these rows, and the sequences that they belong to.
    pub fn part(&self, rows: Range<usize>) -> Self {
        let mut part = Self { image_width: self.image_width, ..Self::default() };
        for run in self.rows[rows].chunk_by(|a, b| a.sequence == b.sequence) {
            part.rows.extend(run.iter().map(|row| Row { sequence: part.sequences.len(), ..row.clone() }));
            part.sequences.push(self.sequences[run[0].sequence].clone());
        }
        part
    }
}
