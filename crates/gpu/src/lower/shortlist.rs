//! Lowers the shortlist of tokens to sample from.

use minke_graph::ops::{Ranking, Shortlist};
use minke_graph::{Rows, Value};

use super::{Lowering, Result};
use crate::launch::Extent;

impl Lowering<'_> {
    /// Takes two dispatches: the pivots of `top_p_masses` are the best of what all slices have listed.
    pub(super) fn shortlist(&mut self, op: &Shortlist, out: Value) -> Result {
        let defines = [
            ("VOCABULARY", op.logits.width),
            ("GATHERED", (out.rows == Rows::Output).into()),
            ("SLICES", Shortlist::SLICES),
            ("LENGTH", Shortlist::LENGTH),
            ("PIVOTS", Shortlist::PIVOTS),
            ("PIVOT_DEPTH", Shortlist::PIVOT_DEPTH),
            ("INDEX_BITS", Shortlist::INDEX_BITS),
            ("STEPS_PER_OCTAVE", Ranking::STEPS_PER_OCTAVE as usize),
            ("LIMIT", Ranking::LIMIT as usize),
        ];
        let rows = Extent::Rows(out.rows.into());
        let mut lists = self.launch("shortlist", &defines)?;
        lists.grid(Extent::Fixed(Shortlist::SLICES), rows);
        let mut masses = self.launch("top_p_masses", &defines)?;
        masses.grid(Extent::Fixed(Shortlist::PIVOTS), rows).float("tie", Shortlist::TIE);
        for mut launch in [lists, masses] {
            self.push(launch.view("logits", self.view(op.logits)).view("out", self.view(out)));
        }
        Ok(())
    }
}
