//! Lowers the ops that write the KV cache and its ring buffers, and the one that reads them back.

use minke_graph::Value;
use minke_graph::ops::{Compress, Recall, Store};

use super::{Lowering, Result};
use crate::block::RowSpan;
use crate::launch::Extent::{Fixed, Rows};
use crate::launch::Resource;

impl Lowering<'_> {
    pub(super) fn store(&mut self, op: &Store, latent: Option<Value>) -> Result {
        let defines = [
            ("NORMED", op.norm.map_or(0, |norm| norm.weight.len / 4)),
            ("RING", op.cache.span().is_some().into()),
            ("LATENT", latent.is_some().into()),
        ];
        let mut launch = self.head_launch("store", op.head_dim, op.rope, &[op.cache], &defines)?;
        let heads = op.heads();
        launch
            .grid(Fixed(heads + usize::from(latent.is_some())), Rows(RowSpan::All))
            .view("x", self.view(op.x));
        if let Some((norm, y)) = op.latent.as_ref().zip(latent) {
            self.bind_norm(launch.number("heads", heads), norm, y);
        }
        launch.cache("cache", op.cache, self.banks).number("key_heads", heads - op.value_heads);
        if let Some(norm) = op.norm {
            launch.constant("weight", norm.weight);
        }
        self.push(launch.float("eps", op.norm.map_or(0.0, |norm| norm.eps)));
        Ok(())
    }

    pub(super) fn recall(&mut self, op: &Recall, y: Value) -> Result {
        let mut launch = self.launch("recall", &[])?;
        launch.grid(launch.tiles(y.width), Rows(RowSpan::All)).cache("ring", op.ring, self.banks);
        self.push(launch.view("y", self.view(y)).number("width", y.width));
        Ok(())
    }

    pub(super) fn compress(&mut self, op: &Compress, entry: Option<Value>) -> Result {
        let defines =
            [("BLOCKS", op.blocks()), ("APE", op.ape.is_some().into()), ("SHOWN", entry.is_some().into())];
        let mut launch =
            self.head_launch("compress", op.entries.width, Some(op.rope), &[op.entries], &defines)?;
        launch
            .grid(Fixed(1), Rows(RowSpan::All))
            .view("values", self.view(op.values))
            .view("gates", self.view(op.gates));
        launch.bind("pending", Resource::Cache(op.pending.id, 0)).layout("pending", op.pending, self.banks);
        launch.cache("entries", op.entries, self.banks);
        if let Some(ape) = op.ape {
            launch.constant("ape", ape);
        }
        if let Some(entry) = entry {
            launch.view("shown", self.view(entry));
        }
        self.push(launch.constant("weight", op.norm.weight).float("eps", op.norm.eps));
        Ok(())
    }
}
