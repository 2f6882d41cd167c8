//! Lowers the ops on the residual streams: hyper-connections (mHC) and Engram.
//!
//! *Folding* mixes the streams into a sublayer's input. *Unfolding* adds the sublayer's output back into them.

use minke_graph::ops::{Engram, FoldStreams, Join, Sublayer, SumStreams, UnfoldStreams};
use minke_graph::{PASS_ROWS, Value};

use super::experts::route_defines;
use super::fusion::Router;
use super::{Lowering, Result, SCRATCH};
use crate::block::RowSpan;
use crate::launch::Extent::{Fixed, RowGroups, Rows};
use crate::launch::{Launch, View};

/// Storage buffers that `mix_streams` binds beside its weight windows. A router adds one.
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

/// The stretches of a router's columns in `wgsl/lib/router_sums.wgsl`. A thread takes 16 of one, where it takes 4 of a slice.
fn segments(router: Router) -> usize {
    router.matrix.cols.div_ceil(4 * FoldStreams::SLICE)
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
    /// `fold_streams` sums the slices into the mixing weights, and folds. They also do the decode rows of any `router`.
    pub(super) fn fold_streams(
        &mut self,
        op: &FoldStreams,
        results: &[Value],
        router: Option<Router>,
    ) -> Result {
        let sums = self.partial_sums(op, router);
        let defines = [
            ("MIX", op.projection.rows),
            ("PARTIAL_WORDS", op.partial_sums()[1]),
            ("EXPERTS", router.map_or(0, |router| router.matrix.rows)),
            ("SEGMENTS", router.map_or(0, segments)),
        ];
        self.mix(op, results[1], router, sums, &defines)?;
        self.fold(op, results[0], router, sums, &defines)
    }

    /// The partial sums of a fold's slices, and after them in the same scratch slot, those of its router.
    fn partial_sums(&mut self, op: &FoldStreams, router: Option<Router>) -> [View; 2] {
        let stride = op.partial_sums().iter().product();
        let words = self.bucket.rows(op.streams.rows) * stride;
        let router_stride = router.map_or(0, |router| segments(router) * router.matrix.rows * 4);
        let whole = self.temporary(SCRATCH, 1, words + self.bucket.decode_rows * router_stride);
        [View { stride, ..whole }, View { start: whole.start + words, stride: router_stride, ..whole }]
    }

    fn mix(
        &mut self,
        op: &FoldStreams,
        out: Value,
        router: Option<Router>,
        [partials, router_sums]: [View; 2],
        common_defines: &[(&str, usize)],
    ) -> Result {
        let span = RowSpan::from(out.rows);
        let rows = self.bucket.rows(out.rows).min(PASS_ROWS);
        let defines = [
            common_defines,
            &unfold_defines(op.streams, op.count(), op.previous),
            &[("ROWS", rows), ("TILE", FoldStreams::SLICE)],
        ];
        let mut pieces = self.dense_pieces(&[op.projection], 0..op.projection.rows, [0; 2], f32::MAX);
        if let Some(Router { matrix, .. }) = router {
            pieces.extend(self.dense_pieces(
                &[matrix],
                0..matrix.rows,
                [0, op.projection.rows + 1],
                f32::MAX,
            ));
        }
        for batch in self.batches(pieces, OTHER_BINDINGS + usize::from(router.is_some())) {
            let (mut launch, _) = self.launch_over("mix_streams", &defines.concat(), &batch, 0)?;
            let mut workgroups = op.partial_sums()[0];
            if let Some(router) = router {
                workgroups +=
                    segments(router) * router.matrix.rows.div_ceil(launch.kernel.number("ROUTER_TILE"));
                launch.constant("weight", op.norm.weight).view_param("router_sums", router_sums);
            }
            let groups = RowGroups(span, rows);
            launch.grid(Fixed(workgroups), groups).reads(batch.bytes()[0], groups, None);
            self.bind_unfold(&mut launch, [op.streams, out], op.previous);
            launch.view("partials", partials).number("width", op.norm.weight.len);
            self.push(launch.number("span", span as usize));
        }
        Ok(())
    }

    fn fold(
        &mut self,
        op: &FoldStreams,
        x: Value,
        router: Option<Router>,
        [partials, router_sums]: [View; 2],
        common_defines: &[(&str, usize)],
    ) -> Result {
        let sinkhorn = usize::from(op.sinkhorn.is_some());
        let defines = [
            ("N", op.count()),
            ("SINKHORN", sinkhorn),
            ("NORMED", op.normed.into()),
            ("LAGS", op.weighing.lags().into()),
            ("GIVEN", op.weighing.value().is_some().into()),
        ];
        let routing = Vec::from_iter(router.iter().flat_map(|router| route_defines(router.route)));
        let mut launch = self.launch("fold_streams", &[common_defines, &defines, &routing].concat())?;
        if let Some(weights) = op.weighing.value() {
            launch.view("given", self.view(weights));
        }
        if let Some(Router { route, choices, .. }) = router {
            self.bind_route(launch.view_param("router_sums", router_sums), route, choices);
        }
        launch.grid(Fixed(1 + sinkhorn), Rows(x.rows.into())).number("width", x.width);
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
