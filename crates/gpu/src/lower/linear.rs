//! Lowers dense matrix products (GEMM for prefill, mat-vec for decode), embeddings and element-wise ops.

use minke_graph::ops::{Add, ArgMax, Bias, Embed, Gather, Norm, Project, Scale, SwiGlu};
use minke_graph::{PASS_ROWS, Value};

use super::pieces::Piece;
use super::{Lowering, Result};
use crate::block::RowSpan;
use crate::launch::Extent::{Fixed, RowGroups, Rows};
use crate::launch::{Launch, View};

/// Storage buffers that a matrix kernel binds beside its weight windows: its table of pieces, and at most three scratch
/// slots.
pub(super) const OTHER_BINDINGS: usize = 4;

impl<'a> Lowering<'a> {
    pub(super) fn embed(&mut self, op: &Embed, y: Value) -> Result {
        let pieces = self.dense_pieces(&[op.table], 0..op.table.rows, [0; 2], f32::MAX);
        for batch in self.batches(pieces, OTHER_BINDINGS) {
            let (mut launch, _) = self.launch_over("embed", &[], &batch, 0)?;
            launch.grid(launch.tiles(op.table.cols), Rows(RowSpan::All)).number("cols", op.table.cols);
            self.push(launch.view("y", self.view(y)).number("copies", op.copies));
        }
        Ok(())
    }

    pub(super) fn gather(&mut self, op: &Gather, y: Value) -> Result {
        let mut launch = self.launch("gather", &[])?;
        launch.grid(launch.tiles(y.width), Rows(RowSpan::Output));
        self.push(launch.view("x", self.view(op.x)).view("y", self.view(y)).number("width", y.width));
        Ok(())
    }

    pub(super) fn add(&mut self, op: &Add, y: Value) -> Result {
        let mut launch = self
            .launch("add", &[("CHOICES", op.choices()), ("UNWEIGHTED", op.has_unweighted_part().into())])?;
        if let Some(weights) = op.weights {
            launch.view("weights", self.view(weights));
        }
        launch.grid(Fixed(1), Rows(y.rows.into())).number("width", y.width);
        launch.constant("factors", op.norm.weight).float("eps", op.norm.eps).float("scale", op.scale);
        self.push(launch.view("a", self.view(op.a)).view("b", self.view(op.b)).view("y", self.view(y)));
        Ok(())
    }

    pub(super) fn bias(&mut self, op: &Bias, y: Value) -> Result {
        let mut launch = self.launch("bias", &[("GELU", op.gelu.into())])?;
        launch.grid(launch.tiles(y.width), Rows(y.rows.into())).constant("bias", op.bias);
        self.push(launch.view("x", self.view(op.x)).view("y", self.view(y)).number("width", y.width));
        Ok(())
    }

    pub(super) fn scale(&mut self, op: &Scale, y: Value) -> Result {
        let mut launch = self.launch("scale", &[])?;
        launch.grid(launch.tiles(y.width), Rows(y.rows.into())).float("factor", op.factor);
        self.push(launch.view("x", self.view(op.x)).view("y", self.view(y)).number("width", y.width));
        Ok(())
    }

    pub(super) fn norm(&mut self, op: &Norm, y: Value) -> Result {
        let mut launch = self.launch("norm", &[])?;
        self.bind_norm(&mut launch, op, y);
        self.push(launch.grid(Fixed(1), Rows(y.rows.into())));
        Ok(())
    }

    /// Sets the bindings and parameters of the RMSNorm in `wgsl/lib/norm.wgsl`.
    pub(super) fn bind_norm(&self, launch: &mut Launch, op: &Norm, y: Value) {
        launch.view("plain", self.view(op.x)).view("normed", self.view(y)).number("width", y.width);
        launch.constant("factors", op.norm.weight).float("norm_eps", op.norm.eps);
    }

    pub(super) fn arg_max(&mut self, op: &ArgMax, indices: Value) -> Result {
        let mut launch =
            self.launch("arg_max", &[("TILE", ArgMax::SLICE), ("NOT_FINITE", ArgMax::NOT_FINITE as usize)])?;
        launch.grid(Fixed(indices.width), Rows(indices.rows.into())).number("width", op.x.width);
        self.push(launch.view("x", self.view(op.x)).view("out", self.view(indices)));
        Ok(())
    }

    pub(super) fn project(&mut self, op: &Project, results: &[Value]) -> Result {
        let mut pieces = Vec::new();
        for (&matrix, result) in op.matrices.iter().zip(results) {
            if matrix.count > 1 {
                pieces.extend(self.block_pieces(matrix, op.share(), result.start));
                continue;
            }
            let group_rows = matrix.rows / op.groups;
            for group in 0..op.groups {
                let rows = group * group_rows..(group + 1) * group_rows;
                pieces.extend(self.dense_pieces(
                    &[matrix],
                    rows,
                    [group * op.share(), result.start],
                    f32::MAX,
                ));
            }
        }
        self.multiply_all(pieces, op.x, results[0].whole())
    }

    pub(super) fn swiglu(&mut self, op: &SwiGlu, y: Value) -> Result {
        self.multiply_all(self.dense_pieces(&[op.gate, op.up], 0..op.gate.rows, [0; 2], op.limit), op.x, y)
    }

    fn multiply_all(&mut self, pieces: Vec<Piece<'a>>, x: Value, y: Value) -> Result {
        // A matrix with few outputs and many columns makes few workgroups, so each gets more threads. That changes the order
        // of sums, so only the matrix's shape may decide it.
        let threads = if y.width <= 512 && x.width >= 4096 { 128 } else { 32 };
        for (span, max_rows) in self.spans(x.rows) {
            let defines = [("ROWS", max_rows.min(PASS_ROWS)), ("THREADS", threads)];
            self.multiply(pieces.clone(), span, &defines, [self.view(x), self.view(y)])?;
        }
        Ok(())
    }

    /// Prefill rows take the tiled GEMM. Decode rows and output rows take the mat-vec, however many they are, which keeps
    /// results batch-invariant.
    pub(super) fn multiply(
        &mut self,
        pieces: Vec<Piece<'a>>,
        span: RowSpan,
        matvec_defines: &[(&str, usize)],
        [x, y]: [View; 2],
    ) -> Result {
        for batch in self.batches(pieces, OTHER_BINDINGS) {
            let (mut launch, tiles) = match span {
                RowSpan::Prefill => self.launch_matmul("matmul", &batch, 0)?,
                _ => self.launch_matvec("matvec", matvec_defines, &batch, 0)?,
            };
            let groups = RowGroups(span, launch.kernel.number("ROWS"));
            launch.grid(Fixed(tiles), groups).reads(batch.bytes()[0], groups, None);
            self.push(launch.view("x", x).view("y", y).number("span", span as usize));
        }
        Ok(())
    }
}
