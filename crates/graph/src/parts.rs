//! Cutting a step into parts that follow each other through several devices. No row's bits depend on its neighbours, so
//! the results are those of the whole.

use std::ops::Range;

use crate::{Bucket, Phase, Row, Step};

/// The rows that a mat-vec takes in one pass over its weights: their sums and four runs of weights fill a GPU thread's
/// registers. Fewer take as long, so no part is smaller.
pub const PASS_ROWS: usize = 8;

impl Step {
    /// The rows of each part, evenly. Output rows beside a prompt go with its last part.
    pub(crate) fn cuts(&self, bucket: &Bucket) -> Vec<Range<usize>> {
        let (all, prompts) = (self.rows.len(), self.count(Phase::Prefill));
        let (rows, most) = if prompts > 0 { (prompts, bucket.prefill_rows) } else { (all, PASS_ROWS) };
        let looks_ahead = self.rows.iter().any(|row| row.visible > row.position + 1);
        let parts = if looks_ahead { 1 } else { rows.div_ceil(most) };
        let edge = |part: usize| if part == parts { all } else { rows * part / parts };
        (0..parts).map(|part| edge(part)..edge(part + 1)).collect()
    }

    /// Some of its rows.
    pub fn part(&self, rows: Range<usize>) -> Self {
        let mut part = Self { image_width: self.image_width, ..Self::default() };
        for run in self.rows[rows].chunk_by(|a, b| a.sequence == b.sequence) {
            part.rows.extend(run.iter().map(|row| Row { sequence: part.sequences.len(), ..row.clone() }));
            part.sequences.push(self.sequences[run[0].sequence].clone());
        }
        part
    }
}
