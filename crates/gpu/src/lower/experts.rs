use minke_graph::ops::{Experts, Route, Selection};
use minke_graph::{Rows, Value};

use super::pieces::Lookup;
use super::{Lowering, Result};
use crate::block::Span;
use crate::launch::{Batching, Extent, Reads, View};

impl Lowering<'_> {
    pub(super) fn route(&mut self, op: &Route, ids: Value) -> Result {
        let hashed = matches!(op.selection, Selection::Hashed(_));
        let mut launch =
            self.launch("route", &[("EXPERTS", op.logits.width), ("K", op.k), ("HASHED", hashed.into())])?;
        launch.grid(Extent::Fixed(1), Extent::Rows(Span::All)).view("logits", self.view(op.logits));
        self.push(
            launch
                .view("out", self.view(ids))
                .constant("selection", op.selection.constant())
                .float("scale", op.scale),
        );
        Ok(())
    }

    /// Two passes, gate with up and then down, each over all chosen experts at once.
    pub(super) fn experts(&mut self, op: &Experts, out: Value) -> Result {
        let (k, lookup) = (op.choices.width, Lookup::ByExpert(op.gate.count));
        let hidden = self.temporary("hidden", self.bucket.rows(Rows::All) * k, op.gate.rows);
        let mut grouped = None;
        for (matrices, x, share, y) in
            [(&[op.gate, op.up][..], self.view(op.x), k, hidden), (&[op.down], hidden, 1, self.view(out))]
        {
            for batch in self.batches(self.expert_pieces(matrices), lookup) {
                for (span, _) in self.spans(Rows::All) {
                    let kernel = if span == Span::Prompt { "experts_matmul" } else { "experts_matvec" };
                    let (mut launch, _) = self.launch_over(kernel, &[], &batch, lookup)?;
                    launch.reads =
                        Reads { bytes: batch.bytes() / op.gate.count as u64, matrices: op.gate.count };
                    let tiles = launch.tiles(matrices[0].rows);
                    if span == Span::Prompt {
                        let batching =
                            Batching { k, experts: op.gate.count, rows: launch.kernel.number("ROWS") };
                        let groups = grouped.map_or_else(|| self.group(op, batching), Ok)?;
                        grouped = Some(groups);
                        launch.grid(tiles, Extent::Batches(batching)).view("groups", groups);
                    } else {
                        launch
                            .grid(tiles, Extent::Choices { k })
                            .view("choices", self.view(op.choices))
                            .number("k", k);
                    }
                    self.push(
                        launch.view("x", x).view("y", y).number("share", share).float("limit", op.limit),
                    );
                }
            }
        }
        Ok(())
    }

    fn group(&mut self, op: &Experts, batching: Batching) -> Result<View> {
        let max_batches = batching.max_batches(self.bucket.prompt_rows);
        let groups = self.temporary("groups", 1, 1 + 3 * max_batches + self.bucket.prompt_rows * batching.k);
        let mut launch = self.launch("experts_group", &[("EXPERTS", batching.experts)])?;
        launch.view("choices", self.view(op.choices)).view("groups", groups).number("k", batching.k);
        self.push(launch.number("batch_rows", batching.rows).number("max_batches", max_batches));
        Ok(groups)
    }
}
