use minke_graph::Value;
use minke_graph::ops::{FoldStreams, UnfoldStreams};

use super::{Lowering, Result};
use crate::launch::Extent::{Fixed, Rows};

impl Lowering<'_> {
    pub(super) fn fold_streams(&mut self, op: &FoldStreams, x: Value) -> Result {
        let mut launch =
            self.launch("fold_streams", &[("N", op.count()), ("SINKHORN", op.sinkhorn.is_some().into())])?;
        launch.grid(Fixed(1), Rows(x.rows.into())).number("width", x.width);
        launch
            .view("streams", self.view(op.streams))
            .view("mixed", self.view(op.mix))
            .view("out", self.view(x));
        launch.constant("base", op.base).constant("scale", op.scale).constant("weight", op.norm.weight);
        launch.float("eps", op.eps).float("norm_eps", op.norm.eps);
        self.push(launch.number("rounds", op.sinkhorn.map_or(0, |sinkhorn| sinkhorn.rounds)));
        Ok(())
    }

    pub(super) fn unfold_streams(&mut self, op: &UnfoldStreams, out: Value) -> Result {
        let choices = op.routed.map_or(0, |routed| routed.weights.width);
        let mut launch = self.launch("unfold_streams", &[("N", op.count()), ("CHOICES", choices)])?;
        launch.grid(launch.tiles(op.y.width), Rows(out.rows.into())).number("width", op.y.width);
        launch
            .view("y", self.view(op.y))
            .view("streams", self.view(op.streams))
            .view("shares", self.view(op.shares));
        if let Some(routed) = op.routed {
            launch.view("routed", self.view(routed.values)).view("weights", self.view(routed.weights));
        }
        self.push(launch.view("out", self.view(out)));
        Ok(())
    }
}
