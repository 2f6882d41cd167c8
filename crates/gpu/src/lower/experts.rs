use minke_graph::ops::{Experts, Mlp, Route, Selection};
use minke_graph::{Matrix, PASS_ROWS, Rows, Value};

use super::linear::OTHER_BINDINGS;
use super::pieces::Piece;
use super::{Lowering, Result, SCRATCH};
use crate::block::Span;
use crate::launch::{Batching, Extent, Launch, View};

/// For each row, `k` places in a table of so many experts.
#[derive(Clone, Copy)]
struct Choices {
    view: View,
    k: usize,
    experts: usize,
}

/// Gate with up, or down, of all experts at once.
struct Pass<'a> {
    routed: Vec<Piece<'a>>,
    shared: Vec<Piece<'a>>,
    /// Of each routed expert.
    outputs: usize,
    views: [View; 2],
    /// From one choice's input to the next.
    x_step: usize,
}

impl Pass<'_> {
    fn bind<'l>(&self, launch: &'l mut Launch, k: usize) -> &'l mut Launch {
        launch.view("x", self.views[0]).view("y", self.views[1]).number("k", k).number("x_step", self.x_step)
    }
}

impl<'a> Lowering<'a> {
    pub(super) fn route(&mut self, op: &Route, ids: Value) -> Result {
        let defines = [
            ("EXPERTS", op.logits.width),
            ("K", op.k),
            ("HASHED", matches!(op.selection, Selection::Hashed(_)).into()),
            ("SOFTMAX", matches!(op.selection, Selection::Softmax).into()),
            ("APART", matches!(op.selection, Selection::BiasedApart(_)).into()),
        ];
        let mut launch = self.launch("route", &defines)?;
        launch.grid(Extent::Fixed(1), Extent::Rows(Span::All)).view("logits", self.view(op.logits));
        if let Selection::BiasedApart([_, bias]) = op.selection {
            launch.constant("image_bias", bias);
        }
        if let Some([selection, _]) = op.selection.constants() {
            launch.constant("selection", selection);
        }
        self.push(launch.view("out", self.view(ids)).float("scale", op.scale));
        Ok(())
    }

    /// With slots, the shared expert runs first and alone. Each wave then runs the same kernels over slots in place of experts,
    /// and over one more that is empty, for the choices of other waves.
    pub(super) fn experts(&mut self, op: &Experts, out: Value) -> Result {
        let (k, experts) = (op.choices.width, self.placement.slabs(op.routed.gate).len());
        let chosen = Choices { view: self.view(op.choices), k, experts };
        if op.fetch.is_none() {
            return self.passes(op, out, chosen, [Some(op.routed), op.shared]);
        }
        let view = self.temporary("seats", self.bucket.rows(Rows::All), k);
        self.passes(op, out, Choices { view, k, experts: experts + 1 }, [Some(op.routed), None])?;
        let wave = self.end_submission()?;
        self.lowered.waves.insert(self.lowered.submissions.len(), (wave, view));
        self.passes(op, out, Choices { experts: 0, ..chosen }, [None, op.shared])
    }

    fn passes(
        &mut self,
        op: &Experts,
        out: Value,
        choices: Choices,
        [routed, shared]: [Option<Mlp>; 2],
    ) -> Result {
        let (k, hidden) = (choices.k, self.temporary(SCRATCH, self.bucket.rows(Rows::All), op.hidden()));
        let pass = |matrices: fn(Mlp) -> Vec<Matrix>, views, x_step| {
            let outputs = matrices(op.routed)[0].rows;
            let dense = |own: Mlp| {
                self.dense_pieces(
                    &matrices(own),
                    0..matrices(own)[0].rows,
                    [k * x_step, k * outputs],
                    own.limit,
                )
            };
            let routed = routed.map_or(Vec::new(), |own| self.expert_pieces(&matrices(own), own.limit));
            Pass { routed, shared: shared.map_or(Vec::new(), dense), outputs, views, x_step }
        };
        let passes = [
            pass(|mlp| vec![mlp.gate, mlp.up], [self.view(op.x), hidden], 0),
            pass(|mlp| vec![mlp.down], [hidden, self.view(out)], op.routed.gate.rows),
        ];
        let mut groups = None;
        for (span, most) in self.spans(Rows::All) {
            passes.iter().try_for_each(|pass| match span {
                Span::Prefill => self.experts_matmul(choices, pass, &mut groups),
                _ => self.experts_matvec(choices, pass, most.min(PASS_ROWS)),
            })?;
        }
        Ok(())
    }

    /// Output rows have the shared expert in the same dispatch.
    fn experts_matvec(
        &mut self,
        Choices { view, k, experts }: Choices,
        pass: &Pass<'a>,
        rows: usize,
    ) -> Result {
        let groups = Extent::RowGroups(Span::Decode, rows);
        for batch in self.batches([&pass.routed[..], &pass.shared].concat(), OTHER_BINDINGS) {
            let (mut launch, shared_tiles) =
                self.launch_over("experts_matvec", &[("ROWS", rows)], &batch, experts)?;
            let ([shared, routed], tiles) =
                (batch.bytes(), pass.outputs.div_ceil(launch.kernel.number("TILE")));
            launch.grid(Extent::Fixed(shared_tiles), groups).reads(shared, groups, None);
            if !pass.routed.is_empty() {
                launch.grid(Extent::Fixed(tiles.max(shared_tiles)), Extent::ChoicesAndGroups { k, rows });
                launch.reads(routed / experts as u64, Extent::Choices { k }, Some(experts));
            }
            self.push(pass.bind(&mut launch, k).view("choices", view).number("experts", experts));
        }
        Ok(())
    }

    /// Prompt rows are sorted by expert first, once for both passes.
    fn experts_matmul(&mut self, choices: Choices, pass: &Pass<'a>, groups: &mut Option<View>) -> Result {
        let Choices { view, k, experts } = choices;
        for batch in self.batches(pass.routed.clone(), OTHER_BINDINGS) {
            let (mut launch, _) =
                self.launch_over("experts_matmul", &self.tile_defines(), &batch, experts)?;
            let batching = Batching { k, experts, rows: launch.kernel.number("ROWS") };
            let groups = *groups.insert(groups.map_or_else(|| self.experts_group(view, batching), Ok)?);
            launch.grid(launch.tiles(pass.outputs), Extent::Batches(batching));
            launch.reads(batch.bytes()[1] / experts as u64, Extent::Batches(batching), Some(experts));
            self.push(pass.bind(&mut launch, k).view("groups", groups));
        }
        self.multiply(pass.shared.clone(), Span::Prefill, &[], pass.views)
    }

    fn experts_group(&mut self, choices: View, batching: Batching) -> Result<View> {
        let max_batches = batching.max_batches(self.bucket.prefill_rows);
        let groups = self.temporary("groups", 1, 1 + 3 * max_batches + self.bucket.prefill_rows * batching.k);
        let mut launch = self.launch("experts_group", &[("EXPERTS", batching.experts)])?;
        launch.view("choices", choices).view("groups", groups).number("k", batching.k);
        self.push(launch.number("batch_rows", batching.rows).number("max_batches", max_batches));
        Ok(groups)
    }
}
