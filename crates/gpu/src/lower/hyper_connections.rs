//! Lowers the ops on the residual streams: hyper-connections (mHC) and Engram.
//!
//! *Folding* mixes the streams into a sublayer's input. *Unfolding* adds the sublayer's output back into them.

use minke_graph::ops::{Engram, FoldStreams, Join, Sublayer, SumStreams, UnfoldStreams};
use minke_graph::{PASS_ROWS, Value};

use super::{Lowering, Result, SCRATCH};
use crate::block::RowSpan;
use crate::launch::Extent::{Fixed, RowGroups, Rows};
use crate::launch::Launch;

/// Storage buffers that `mix_streams` binds beside its weight windows.
const OTHER_BINDINGS: usize = 7;

/// The defines that `wgsl/lib/unfold.wgsl` takes, for `n` residual streams.
fn unfold_defines(streams: Value, n: usize, previous: Option<Sublayer>) -> [(&'static str, usize); 4] {
    [
        ("N", n),
        ("PREVIOUS", previous.is_some().into()),
        ("CHOICES", previous.map_or(0, |sublayer| sublayer.choices())),
        ("UNWEIGHTED", previous.is_some_and(|sublayer| sublayer.has_unweighted_part(streams)).into()),
    ]
}

impl Lowering<'_> {
    fn bind_unfold(&self, launch: &mut Launch, [streams, out]: [Value; 2], previous: Option<Sublayer>) {
        launch.view("streams", self.view(streams)).view("out", self.view(out));
        if let Some(Sublayer { parts, weights, shares }) = previous {
            launch.view("parts", self.view(parts)).view("shares", self.view(shares));
            if let Some(weights) = weights {
                launch.view("weights", self.view(weights));
            }
        }
    }

    /// Takes two dispatches. `mix_streams` unfolds the previous sublayer and projects the streams, slice by slice.
    /// `fold_streams` sums the slices into the mixing weights, and folds.
    pub(super) fn fold_streams(&mut self, op: &FoldStreams, results: &[Value]) -> Result {
        let x = results[0];
        let [slices, words] = op.partial_sums();
        let span = RowSpan::from(x.rows);
        let max_rows = self.bucket.rows(x.rows);
        let partials = self.temporary(SCRATCH, max_rows, slices * words);
        let rows = max_rows.min(PASS_ROWS);
        let common_defines = [("MIX", op.projection.rows), ("PARTIAL_WORDS", words)];

        let defines = [
            &common_defines[..],
            &unfold_defines(op.streams, op.count(), op.previous),
            &[("ROWS", rows), ("TILE", FoldStreams::SLICE)],
        ];
        let pieces = self.dense_pieces(&[op.projection], 0..op.projection.rows, [0; 2], f32::MAX);
        for batch in self.batches(pieces, OTHER_BINDINGS) {
            let (mut launch, _) = self.launch_over("mix_streams", &defines.concat(), &batch, 0)?;
            let groups = RowGroups(span, rows);
            launch.grid(Fixed(slices), groups).reads(batch.bytes()[0], groups, None);
            self.bind_unfold(&mut launch, [op.streams, results[1]], op.previous);
            self.push(
                launch.view("partials", partials).number("width", x.width).number("span", span as usize),
            );
        }

        let sinkhorn = usize::from(op.sinkhorn.is_some());
        let fold_defines = [
            ("N", op.count()),
            ("SINKHORN", sinkhorn),
            ("NORMED", op.normed.into()),
            ("LAGS", op.weighing.lags().into()),
            ("GIVEN", op.weighing.value().is_some().into()),
        ];
        let mut launch = self.launch("fold_streams", &[&common_defines[..], &fold_defines].concat())?;
        if let Some(weights) = op.weighing.value() {
            launch.view("given", self.view(weights));
        }
        launch.grid(Fixed(1 + sinkhorn), Rows(span)).number("width", x.width);
        launch.view("slices", partials).view("out", self.view(x));
        launch.constant("base", op.base).constant("scale", op.scale);
        if op.normed {
            launch.constant("weight", op.norm.weight);
        }
        launch.float("eps", op.eps).float("norm_eps", op.norm.eps);
        self.push(launch.number("rounds", op.sinkhorn.map_or(0, |sinkhorn| sinkhorn.rounds)));
        Ok(())
    }

    pub(super) fn unfold_streams(&mut self, op: &UnfoldStreams, out: Value) -> Result {
        let width = op.width();
        let mut launch =
            self.launch("unfold_streams", &unfold_defines(op.streams, out.width / width, Some(op.previous)))?;
        self.bind_unfold(&mut launch, [op.streams, out], Some(op.previous));
        launch.grid(launch.tiles(out.width), Rows(out.rows.into()));
        self.push(launch.number("width", width));
        Ok(())
    }

    pub(super) fn sum_streams(&mut self, op: &SumStreams, y: Value) -> Result {
        let mut launch =
            self.launch("sum_streams", &[("N", op.weights.width), ("NORMED", op.norm.is_some().into())])?;
        launch.grid(Fixed(1), Rows(y.rows.into())).number("width", y.width).view("y", self.view(y));
        launch.view("streams", self.view(op.streams)).view("weights", self.view(op.weights));
        if let Some(norm) = op.norm {
            launch.constant("factors", norm.weight);
        }
        self.push(launch.float("eps", op.norm.map_or(0.0, |norm| norm.eps)));
        Ok(())
    }

    /// One dispatch for each part, since parts lie in any number of buffers.
    pub(super) fn join(&mut self, op: &Join, y: Value) -> Result {
        for (&x, y) in op.parts.iter().zip(y.split(op.width)) {
            let mut launch = self.launch("join", &[("ADDEND", op.addend.is_some().into())])?;
            launch.grid(launch.tiles(y.width), Rows(y.rows.into())).number("streams", x.width / y.width);
            if let Some(addend) = op.addend {
                launch.view("addend", self.view(addend));
            }
            self.push(launch.view("x", self.view(x)).view("y", self.view(y)).number("width", y.width));
        }
        Ok(())
    }

    pub(super) fn engram(&mut self, op: &Engram, out: Value) -> Result {
        let mut launch = self.launch("engram", &[])?;
        let n = out.width / op.width();
        launch.grid(Fixed(n), Rows(out.rows.into())).number("n", n).number("width", op.width());
        launch.view("streams", self.view(op.streams)).view("memory", self.view(op.memory));
        self.push(launch.view("out", self.view(out)).constant("gate", op.gate).float("eps", op.eps));
        Ok(())
    }
}
