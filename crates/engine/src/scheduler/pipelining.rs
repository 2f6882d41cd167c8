//! Keeps every device of a pipeline busy while sequences decode.
//!
//! A sequence's next token cannot enter the first device until the previous one has left the last. So the sequences are divided
//! into a batch for each device, and all those batches are in flight at once. A step of the engine finishes the oldest.
//!
//! Admission, prefill and preemption wait until no batch is in flight, which takes at most one forward pass.

use minke_graph::Phase;

use super::Scheduler;
use super::chunked_prefill::{self, Allotment};
use crate::SequenceId;
use crate::batch::Batch;
use crate::kv_cache::KvCacheManager;

impl Scheduler {
    /// A batch of other sequences to follow those in flight, if the pipeline has room and all sequences only decode.
    pub fn schedule_behind(&mut self, in_flight: &[&Batch], kv_cache: &mut KvCacheManager) -> Option<Batch> {
        if in_flight.len() >= self.limits.pipelined_devices || self.next_to_admit(kv_cache).is_some() {
            return None;
        }
        let mut allotments = chunked_prefill::allot(&self.running, &self.limits, kv_cache);
        let max_sequences = self.max_batch_sequences(&allotments)?;
        let is_in_flight =
            |id| in_flight.iter().flat_map(|batch| &batch.sequences).any(|scheduled| scheduled.id == id);
        allotments.retain(|allotment| !is_in_flight(self.running[allotment.index].id));
        // The waiting sequences are spread over the devices that have no batch. No sequence waits for long, since the batches
        // in flight and this one have room for all.
        let free_devices = self.limits.pipelined_devices - in_flight.len();
        allotments.truncate(max_sequences.min(allotments.len().div_ceil(free_devices)));
        let can_run = !allotments.is_empty() && self.allocate_pages(&allotments, kv_cache);
        can_run.then(|| self.batch_of(&allotments, kv_cache))
    }

    /// The most sequences in a batch, if every running sequence has been allotted decode rows.
    pub(super) fn max_batch_sequences(&self, allotments: &[Allotment]) -> Option<usize> {
        let decodes = |allotment: &Allotment| {
            self.running[allotment.index].tokens[allotment.positions.start].phase == Phase::Decode
        };
        let all_decode = allotments.len() == self.running.len() && allotments.iter().all(decodes);
        all_decode.then(|| self.running.len().div_ceil(self.limits.pipelined_devices))
    }

    /// Whether all of a batch's sequences are still running: none has been cancelled or has failed.
    pub fn is_still_running(&self, batch: &Batch) -> bool {
        let is_running =
            |id: SequenceId| self.running.binary_search_by_key(&id, |sequence| sequence.id).is_ok();
        batch.sequences.iter().all(|scheduled| is_running(scheduled.id))
    }
}
