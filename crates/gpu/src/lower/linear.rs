use minke_graph::Value;
use minke_graph::ops::{Add, Embed, Gather, Norm, Project, SwiGlu};

use super::pieces::{Lookup, Piece};
use super::{Lowering, Result};
use crate::block::Span;
use crate::launch::Extent::{Fixed, RowGroups, Rows};
use crate::launch::Reads;

/// Rows that a mat-vec takes at a pass: their sums and four runs of weights fill a thread's registers.
const MATVEC_ROWS: usize = 8;

impl<'a> Lowering<'a> {
    pub(super) fn embed(&mut self, op: &Embed, y: Value) -> Result {
        for batch in self.batches(self.dense_pieces(&[op.table], 0..op.table.rows, 0, 0), Lookup::Search) {
            let (mut launch, _) = self.launch_over("embed", &[], &batch, Lookup::Search)?;
            launch.grid(launch.tiles(op.table.cols), Rows(Span::All));
            self.push(launch.view("y", self.view(y)).number("copies", op.copies));
        }
        Ok(())
    }

    pub(super) fn gather(&mut self, op: &Gather, y: Value) -> Result {
        let mut launch = self.launch("gather", &[])?;
        launch.grid(launch.tiles(y.width), Rows(Span::Wanted));
        self.push(launch.view("x", self.view(op.x)).view("y", self.view(y)).number("width", y.width));
        Ok(())
    }

    pub(super) fn add(&mut self, op: &Add, y: Value) -> Result {
        let mut launch = self.launch("add", &[])?;
        launch.grid(launch.tiles(y.width), Rows(y.rows.into())).number("width", y.width);
        self.push(launch.view("a", self.view(op.a)).view("b", self.view(op.b)).view("y", self.view(y)));
        Ok(())
    }

    pub(super) fn norm(&mut self, op: &Norm, y: Value) -> Result {
        let mut launch = self.launch("norm", &[])?;
        launch.grid(Fixed(1), Rows(y.rows.into())).view("x", self.view(op.x)).view("y", self.view(y));
        self.push(
            launch.constant("weight", op.norm.weight).float("eps", op.norm.eps).number("width", y.width),
        );
        Ok(())
    }

    pub(super) fn project(&mut self, op: &Project, results: &[Value]) -> Result {
        let mut pieces = Vec::new();
        for (&matrix, result) in op.matrices.iter().zip(results) {
            if matrix.count > 1 {
                pieces.extend(self.block_pieces(matrix, result.start));
                continue;
            }
            let share = matrix.rows / op.groups;
            for group in 0..op.groups {
                let rows = group * share..(group + 1) * share;
                pieces.extend(self.dense_pieces(&[matrix], rows, group * matrix.cols, result.start));
            }
        }
        self.multiply(pieces, op.x, results[0].whole(), f32::MAX)
    }

    pub(super) fn swiglu(&mut self, op: &SwiGlu, y: Value) -> Result {
        self.multiply(self.dense_pieces(&[op.gate, op.up], 0..op.gate.rows, 0, 0), op.x, y, op.limit)
    }

    /// Prompt rows take the tiled kernel. Output rows and wanted rows take the mat-vec, whatever their number.
    fn multiply(&mut self, pieces: Vec<Piece<'a>>, x: Value, y: Value, limit: f32) -> Result {
        // A short, long matrix makes few workgroups, so each gets more threads. Only shapes may decide this.
        let threads = if y.width <= 512 && x.width >= 4096 { 128 } else { 32 };
        for batch in self.batches(pieces, Lookup::Search) {
            for (span, most) in self.spans(x.rows) {
                let (mut launch, tiles) = if span == Span::Prompt {
                    self.launch_over("matmul", &[], &batch, Lookup::Search)?
                } else {
                    let defines = [("ROWS", most.min(MATVEC_ROWS)), ("THREADS", threads)];
                    self.launch_over("matvec", &defines, &batch, Lookup::Search)?
                };
                launch
                    .grid(Fixed(tiles), RowGroups(span, launch.kernel.number("ROWS")))
                    .number("span", span as usize);
                launch.reads = Reads { bytes: batch.bytes(), matrices: 1 };
                self.push(launch.view("x", self.view(x)).view("y", self.view(y)).float("limit", limit));
            }
        }
        Ok(())
    }
}
