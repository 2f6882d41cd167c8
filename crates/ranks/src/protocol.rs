//! The methods of a backend, as messages.

use std::collections::HashMap;
use std::sync::Arc;

use minke_graph::{
    CacheRange, Capacity, Counters, PageTable, Placement, PlanId, Row, SlotEnvelope, Stage, Step,
};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// The number of tensors tells whether the model has its drafter.
    Load {
        tensors: usize,
        placement: Placement,
        device: usize,
        capacity: Capacity,
    },
    Reserve(SlotEnvelope),
    Precompile(Vec<Stage>),
    Compile(Stage),
    /// The inputs follow, with so many words each.
    Run(PlanId, PackedStep, Vec<usize>),
    Read(Vec<CacheRange>),
    /// Their bytes follow.
    Write(Vec<CacheRange>),
    Reopen,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// Bytes loaded. Any number of these come before the reply itself.
    Progress(u64),
    /// Pipelines that are compiled, and their number in all. These too come before the reply itself.
    Compiled(usize, usize),
    /// The device's new `arithmetic`, once a kernel has fallen back to another variant. It too comes before the reply.
    Arithmetic(String),
    /// With a plan's id, or the words in each of the outputs that follow.
    Done(Vec<usize>, Counters),
    Failed(minke_graph::Error),
}

/// A step whose size does not grow with the context: each page table comes as what has changed in its slot.
#[derive(Serialize, Deserialize)]
pub(crate) struct PackedStep {
    rows: Vec<Row>,
    /// Each sequence's slot, how many of that slot's pages stay, and those that follow.
    sequences: Vec<(usize, usize, Vec<u32>)>,
}

/// The last page table of each slot, which both ends keep.
#[derive(Default)]
pub(crate) struct Tables(HashMap<usize, Vec<u32>>);

impl Tables {
    pub fn pack(&mut self, step: &Step) -> PackedStep {
        // Only the first device reads an embedding. The others route by whether there is one.
        let row =
            |row: &Row| Row { embedding: row.embedding.as_ref().map(|_| Arc::default()), ..row.clone() };
        let change = |PageTable { slot, pages }: &PageTable| {
            let known = self.0.insert(*slot, pages.clone()).unwrap_or_default();
            let kept = known.iter().zip(pages).take_while(|(old, new)| old == new).count();
            (*slot, kept, pages[kept..].to_vec())
        };
        PackedStep {
            rows: step.rows.iter().map(row).collect(),
            sequences: step.sequences.iter().map(change).collect(),
        }
    }

    pub fn unpack(&mut self, PackedStep { rows, sequences }: PackedStep) -> Step {
        let apply = |(slot, kept, further)| {
            let pages = self.0.entry(slot).or_default();
            pages.splice(kept.., further);
            PageTable { slot, pages: pages.clone() }
        };
        Step { rows, sequences: sequences.into_iter().map(apply).collect(), image_width: None }
    }
}

/// Raw bytes as blocks of so many words.
pub(crate) fn blocks(words: &[usize], mut raw: &[u8]) -> Vec<Vec<f32>> {
    let block = |words: &usize| raw.split_off(..4 * words).expect("the message holds its blocks");
    words.iter().map(block).map(bytemuck::pod_collect_to_vec).collect()
}
