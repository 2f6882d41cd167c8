//! Lowers MoE routing and the experts' MLPs: grouped GEMM for prefill rows, mat-vec for decode rows.

use minke_graph::ops::{Experts, Mlp, Route, Scoring, Selection};
use minke_graph::{Matrix, PASS_ROWS, Rows, Value};

use super::linear::OTHER_BINDINGS;
use super::pieces::Piece;
use super::{Lowering, Result, SCRATCH};
use crate::block::RowSpan;
use crate::launch::{Batching, Extent, Launch, View};

/// For each row, `k` indices into a table of `experts` entries: expert ids, or expert slots when streaming.
#[derive(Clone, Copy)]
struct Choices {
    view: View,
    k: usize,
    experts: usize,
}

/// One projection of all experts at once: gate together with up, or down.
struct Pass<'a> {
    routed: Vec<Piece<'a>>,
    /// Empty without a shared expert.
    shared: Vec<Piece<'a>>,
    /// Output width of each routed expert.
    outputs: usize,
    /// The input, then the output.
    views: [View; 2],
    /// Words from one choice's input to the next one's; 0 for gate and up, where all choices read the same input.
    x_step: usize,
    /// Multiply-adds in the bucket's prefill rows: of the routed experts, and of the shared one. They are 0 for streamed experts,
    /// whose waves are submissions already.
    work: [u64; 2],
}

impl Pass<'_> {
    fn bind<'l>(&self, launch: &'l mut Launch, k: usize) -> &'l mut Launch {
        launch.view("x", self.views[0]).view("y", self.views[1]).number("k", k).number("x_step", self.x_step)
    }
}

/// The defines that `wgsl/lib/route.wgsl` takes.
pub(super) fn route_defines(op: &Route) -> [(&'static str, usize); 7] {
    [
        ("EXPERTS", op.logits.width),
        ("K", op.k),
        ("HASHED", matches!(op.selection, Selection::Hashed(_)).into()),
        ("BIASED", matches!(op.selection, Selection::Biased(_) | Selection::BiasedApart(_)).into()),
        ("APART", matches!(op.selection, Selection::BiasedApart(_)).into()),
        ("SOFTMAX", (op.scoring == Scoring::Softmax).into()),
        ("NORMALISE", op.normalise.into()),
    ]
}

impl<'a> Lowering<'a> {
    /// Routes the rows of `span`, which starts with the step's first.
    pub(super) fn route(&mut self, op: &Route, ids: Value, span: RowSpan) -> Result {
        let mut launch = self.launch("route", &route_defines(op))?;
        self.bind_route(&mut launch, op, ids);
        self.push(launch.grid(Extent::Fixed(1), Extent::Rows(span)));
        Ok(())
    }

    /// Sets the view `logits`, and the bindings and parameters of `wgsl/lib/route.wgsl`.
    pub(super) fn bind_route(&self, launch: &mut Launch, op: &Route, ids: Value) {
        if let Selection::BiasedApart([_, bias]) = op.selection {
            launch.constant("image_bias", bias);
        }
        if let Some([selection, _]) = op.selection.constants() {
            launch.constant("selection", selection);
        }
        launch
            .view("logits", self.view(op.logits))
            .view("choices", self.view(ids))
            .float("route_scale", op.scale);
    }

    /// With expert streaming, any shared expert runs first and alone. Each wave of routed experts then runs the usual
    /// kernels, indexed by expert slot in place of id. One more slot is empty, and takes the choices that belong to
    /// other waves.
    pub(super) fn experts(&mut self, op: &Experts, out: Value) -> Result {
        let k = op.choices.width;
        let experts = self.placement.slabs(op.routed.gate).len();
        let chosen = Choices { view: self.view(op.choices), k, experts };
        if op.fetch.is_none() {
            return self.passes(op, out, chosen, [Some(op.routed), op.shared]);
        }
        let view = self.temporary("expert_slots", self.bucket.rows(Rows::All), k);
        self.passes(op, out, Choices { view, k, experts: experts + 1 }, [Some(op.routed), None])?;
        let wave = self.end_submission()?;
        self.lowered.waves.insert(self.lowered.submissions.len(), (wave, view));
        self.passes(op, out, Choices { experts: 0, ..chosen }, [None, op.shared])
    }

    /// Launches the gate/up pass and then the down pass, for the routed experts, the shared one or both.
    fn passes(
        &mut self,
        op: &Experts,
        out: Value,
        choices: Choices,
        [routed, shared]: [Option<Mlp>; 2],
    ) -> Result {
        let k = choices.k;
        let hidden = self.temporary(SCRATCH, self.bucket.rows(Rows::All), op.hidden());
        let pass = |matrices: fn(Mlp) -> Vec<Matrix>, views, x_step| {
            let outputs = matrices(op.routed)[0].rows;
            let dense = |mlp: Mlp| {
                self.dense_pieces(
                    &matrices(mlp),
                    0..matrices(mlp)[0].rows,
                    [k * x_step, k * outputs],
                    mlp.limit,
                )
            };
            let rows = if op.fetch.is_none() { self.bucket.prefill_rows as u64 } else { 0 };
            let weights =
                |mlp| matrices(mlp).iter().map(|matrix| (matrix.rows * matrix.cols) as u64).sum::<u64>();
            let work =
                [k as u64 * weights(op.routed), shared.map_or(0, weights)].map(|weights| rows * weights);
            let routed = routed.map_or(Vec::new(), |mlp| self.expert_pieces(&matrices(mlp), mlp.limit));
            Pass { routed, shared: shared.map_or(Vec::new(), dense), outputs, views, x_step, work }
        };
        let passes = [
            pass(|mlp| vec![mlp.gate, mlp.up], [self.view(op.x), hidden], 0),
            pass(|mlp| vec![mlp.down], [hidden, self.view(out)], op.routed.gate.rows),
        ];
        let mut groups = None;
        for (span, max_rows) in self.spans(Rows::All) {
            for pass in &passes {
                match span {
                    RowSpan::Prefill => self.experts_matmul(choices, pass, &mut groups)?,
                    _ => self.experts_matvec(choices, pass, max_rows.min(PASS_ROWS))?,
                }
            }
        }
        Ok(())
    }

    /// The mat-vec for decode rows. Any shared expert runs in the same dispatch as the routed ones.
    fn experts_matvec(
        &mut self,
        Choices { view, k, experts }: Choices,
        pass: &Pass<'a>,
        rows: usize,
    ) -> Result {
        let groups = Extent::RowGroups(RowSpan::Decode, rows);
        for batch in self.batches([&pass.routed[..], &pass.shared].concat(), OTHER_BINDINGS) {
            let (mut launch, shared_tiles) =
                self.launch_matvec("experts_matvec", &[("ROWS", rows)], &batch, experts)?;
            let [shared, routed] = batch.bytes();
            let tiles = pass.outputs.div_ceil(launch.kernel.number("TILE"));
            launch.grid(Extent::Fixed(shared_tiles), groups).reads(shared, groups, None);
            if !pass.routed.is_empty() {
                launch.grid(Extent::Fixed(tiles.max(shared_tiles)), Extent::ChoicesAndGroups { k, rows });
                launch.reads(routed / experts as u64, Extent::Choices { k }, Some(experts));
            }
            self.push(pass.bind(&mut launch, k).view("choices", view).number("experts", experts));
        }
        Ok(())
    }

    /// The grouped GEMM for prefill rows. They are first sorted by expert into `groups`, once for both passes. If it is too much
    /// work for one submission, each of several takes a slice of the outputs.
    fn experts_matmul(&mut self, choices: Choices, pass: &Pass<'a>, groups: &mut Option<View>) -> Result {
        let Choices { view, k, experts } = choices;
        let [routed_work, shared_work] = pass.work;
        let slices = routed_work.div_ceil(self.max_work).max(1) as usize;
        for slice in 0..slices {
            self.make_room(routed_work / slices as u64)?;
            for batch in self.batches(pass.routed.clone(), OTHER_BINDINGS) {
                let (mut launch, _) = self.launch_matmul("experts_matmul", &batch, experts)?;
                let batching = Batching { k, experts, rows: launch.kernel.number("ROWS") };
                let groups = *groups.insert(groups.map_or_else(|| self.experts_group(view, batching), Ok)?);
                let tiles = pass.outputs.div_ceil(launch.kernel.number("TILE"));
                let [first_tile, end_tile] = [slice, slice + 1].map(|slice| tiles * slice / slices);
                launch.grid(Extent::Fixed(end_tile - first_tile), Extent::Batches(batching));
                let bytes = batch.bytes()[1] / (experts * slices) as u64;
                launch.reads(bytes, Extent::Batches(batching), Some(experts));
                self.push(pass.bind(&mut launch, k).view("groups", groups).number("first_tile", first_tile));
            }
        }
        self.make_room(shared_work)?;
        self.multiply(pass.shared.clone(), RowSpan::Prefill, &[], pass.views)
    }

    /// Sorts the prefill rows' choices by expert, into batches for the grouped GEMM.
    fn experts_group(&mut self, choices: View, batching: Batching) -> Result<View> {
        let max_batches = batching.max_batches(self.bucket.prefill_rows);
        let groups = self.temporary("groups", 1, 1 + 3 * max_batches + self.bucket.prefill_rows * batching.k);
        let mut launch = self.launch("experts_group", &[("EXPERTS", batching.experts)])?;
        launch.view("choices", choices).view("groups", groups).number("k", batching.k);
        self.push(launch.number("batch_rows", batching.rows).number("max_batches", max_batches));
        Ok(groups)
    }
}
