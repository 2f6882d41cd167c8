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
    /// Runs a plan on a step. The inputs follow as raw bytes, and the list gives each one's length in 32-bit words.
    Run(PlanId, PackedStep, Vec<usize>),
    Read(Vec<CacheRange>),
    /// Overwrites ranges of the KV cache. Their contents follow as raw bytes.
    Write(Vec<CacheRange>),
    Reopen,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// Bytes of weights that have been loaded. Any number of these may precede the final reply.
    Progress(u64),
    /// The pipelines compiled so far, and their total. Any number of these may precede the final reply.
    Compiled(usize, usize),
    /// The device's new `arithmetic`, once a kernel has fallen back to another variant. It precedes the final reply.
    Arithmetic(String),
    /// Success. The list holds the plan's id after `Compile`, and after `Run` the length in 32-bit words of each output
    /// that follows as raw bytes.
    Done(Vec<usize>, Counters),
    Failed(minke_graph::Error),
}

/// A step whose size does not grow with the context: each page table is sent as a delta from the last one in its
/// sequence slot.
#[derive(Serialize, Deserialize)]
pub(crate) struct PackedStep {
    rows: Vec<Row>,
    /// For each sequence: its slot, how many of that slot's pages are unchanged, and the pages that follow those.
    sequences: Vec<(usize, usize, Vec<u32>)>,
}

/// Delta-encodes page tables. Both ends keep the last page table of each sequence slot.
#[derive(Default)]
pub(crate) struct PageTableDeltas(HashMap<usize, Vec<u32>>);

impl PageTableDeltas {
    pub fn pack(&mut self, step: &Step) -> PackedStep {
        // Only the first device reads an image embedding. The others need only know that there is one, for MoE routing.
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
        let apply = |(slot, kept, appended)| {
            let pages = self.0.entry(slot).or_default();
            pages.splice(kept.., appended);
            PageTable { slot, pages: pages.clone() }
        };
        Step { rows, sequences: sequences.into_iter().map(apply).collect(), image_width: None }
    }
}

/// Splits raw bytes into F32 tensors, whose lengths are `words`.
pub(crate) fn split_tensors(words: &[usize], mut raw: &[u8]) -> Vec<Vec<f32>> {
    let tensor = |words: &usize| raw.split_off(..4 * words).expect("the message holds its tensors");
    words.iter().map(tensor).map(bytemuck::pod_collect_to_vec).collect()
}
