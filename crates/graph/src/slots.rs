//! Memory planning for activations: which scratch slot holds each block.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{Stage, Value};

/// Assigns a stage's activation blocks to a few scratch slots, which are reused as soon as a block is dead.
///
/// A slot is a buffer of its own, and no op's result shares one with its inputs: wgpu tracks use by buffer, and forbids
/// reading one that the same dispatch writes.
#[derive(Clone, Debug)]
pub struct SlotPlan {
    slot_of: HashMap<usize, usize>,
    words: Vec<usize>,
}

impl SlotPlan {
    /// Plans by lifetime, with the best fit first.
    pub fn new(stage: &Stage) -> Self {
        let mut last_use = HashMap::new();
        for (index, node) in stage.nodes().enumerate() {
            last_use.extend(
                node.op.inputs().chain(node.results.first().copied()).map(|value| (value.block, index)),
            );
        }
        last_use.extend(stage.outputs.iter().map(|value| (value.block, usize::MAX)));

        let mut plan = Self { slot_of: HashMap::new(), words: Vec::new() };
        // For each slot, the last node that needs what it holds.
        let mut busy_until: Vec<usize> = Vec::new();
        let results =
            stage.nodes().enumerate().filter_map(|(index, node)| Some((index, node.results.first()?)));
        for (now, value) in stage.inputs.iter().map(|value| (0, value)).chain(results) {
            let words = stage.bucket.rows(value.rows) * value.stride;
            // A slot far too large is left for a block that needs it.
            let free =
                (0..busy_until.len()).filter(|&slot| busy_until[slot] < now && plan.words[slot] <= 4 * words);
            let slot = free.min_by_key(|&slot| (plan.words[slot] < words, plan.words[slot].abs_diff(words)));
            let slot = slot.unwrap_or_else(|| {
                busy_until.push(0);
                plan.words.push(0);
                plan.words.len() - 1
            });
            busy_until[slot] = last_use[&value.block];
            plan.words[slot] = plan.words[slot].max(words);
            plan.slot_of.insert(value.block, slot);
        }
        plan
    }

    /// The slot that holds a value.
    pub fn slot(&self, value: Value) -> usize {
        self.slot_of[&value.block]
    }

    /// The size of each slot, in words.
    pub fn slot_words(&self) -> &[usize] {
        &self.words
    }
}

/// The sizes, in words, of a set of scratch slots that is large enough for each of several stages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SlotEnvelope(Vec<usize>);

impl SlotEnvelope {
    /// Grows to serve this stage too: its activations, and its ops' own scratch memory.
    pub fn cover(&mut self, stage: &Stage) {
        let private = stage.nodes().map(|node| node.op.signature().scratch(&stage.bucket)).max();
        let mut wanted = SlotPlan::new(stage).words;
        wanted.extend(private.filter(|&words| words > 0));
        wanted.sort_unstable_by(|a, b| b.cmp(a));
        self.0.resize(self.0.len().max(wanted.len()), 0);
        for (size, wanted) in self.0.iter_mut().zip(wanted) {
            *size = wanted.max(*size);
        }
    }

    /// The size of each slot in words, largest first.
    pub fn words(&self) -> &[usize] {
        &self.0
    }
}
