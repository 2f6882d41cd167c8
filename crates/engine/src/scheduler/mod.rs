//! Continuous batching: which sequences run in each step, and with which rows.
//!
//! Admission is first come, first served. When KV pages run out, the newest running sequence is preempted: its state becomes
//! a cached prefix, and whatever of that is evicted before its next turn is recomputed, to the same bits.

mod chunked_prefill;
mod pipelining;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use minke_graph::{Phase, Readout};
use minke_models::MAX_DRAFT_TOKENS;

use self::chunked_prefill::Allotment;
use crate::batch::{Batch, ImageUpdate, NgramWindow, ScheduledSequence, SequenceUpdate};
use crate::kv_cache::KvCacheManager;
use crate::limits::Limits;
use crate::sequence::Sequence;
use crate::{Error, Event, Finish, ImageToken, SequenceId};

pub(crate) struct Scheduler {
    limits: Limits,
    /// Sequences that hold KV pages, oldest first.
    running: Vec<Sequence>,
    /// New and preempted sequences, oldest first.
    waiting: Vec<Sequence>,
    events: Vec<(SequenceId, Event)>,
    /// The key of the image that the vision encoder last worked on.
    current_image: Option<[u8; 32]>,
    next_id: u64,
    preemptions: u64,
}

impl Scheduler {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            running: Vec::new(),
            waiting: Vec::new(),
            events: Vec::new(),
            current_image: None,
            next_id: 1,
            preemptions: 0,
        }
    }

    /// Ids for the sequences of a new request. They are greater than all earlier ones.
    pub fn new_ids(&mut self, count: usize) -> Vec<SequenceId> {
        let first = self.next_id;
        self.next_id += count as u64;
        (first..self.next_id).map(SequenceId).collect()
    }

    pub fn add(&mut self, sequence: Sequence) {
        insert_in_order(&mut self.waiting, sequence);
    }

    /// Ends a sequence that needs no step.
    pub fn finish_unstarted(&mut self, id: SequenceId, reason: Finish) {
        self.events.push((id, Event::Finished(reason)));
    }

    pub fn cancel(&mut self, id: SequenceId) {
        for queue in [&mut self.running, &mut self.waiting] {
            if let Ok(index) = queue.binary_search_by_key(&id, |sequence| sequence.id) {
                queue[index].is_cancelled = true;
            }
        }
    }

    pub fn end_cancelled(&mut self, kv_cache: &mut KvCacheManager) {
        for sequence in self.running.extract_if(.., |sequence| sequence.is_cancelled) {
            kv_cache.finish(&sequence);
            self.events.push((sequence.id, Event::Finished(Finish::Cancelled)));
        }
        for sequence in self.waiting.extract_if(.., |sequence| sequence.is_cancelled) {
            kv_cache.free(sequence.id);
            self.events.push((sequence.id, Event::Finished(Finish::Cancelled)));
        }
    }

    /// Admits waiting sequences, and chooses the rows of the next forward pass. Their KV pages are then allocated. No batch
    /// may be in flight: see [`schedule_behind`](Self::schedule_behind).
    pub fn schedule(&mut self, kv_cache: &mut KvCacheManager) -> Batch {
        self.admit(kv_cache);
        let mut allotments = self.allot_rows(kv_cache);
        if let Some(max_sequences) = self.max_batch_sequences(&allotments) {
            allotments.truncate(max_sequences);
        }
        self.batch_of(&allotments, kv_cache)
    }

    fn batch_of(&mut self, allotments: &[Allotment], kv_cache: &mut KvCacheManager) -> Batch {
        let early_exit = !allotments.is_empty() && allotments.iter().all(Allotment::may_exit_early);
        let scheduled = |allotment: &Allotment| self.describe(allotment, early_exit, kv_cache);
        let mut sequences: Vec<_> = allotments.iter().map(scheduled).collect();
        let spare_rows = self.spare_rows(&sequences);
        for (scheduled, allotment) in sequences.iter_mut().zip(allotments) {
            scheduled.max_draft_tokens = self.reserve_lookahead(allotment, spare_rows, kv_cache);
            scheduled.page_table = kv_cache.page_table(scheduled.id);
        }
        Batch { sequences, early_exit, spare_rows, image: self.next_image(kv_cache) }
    }

    /// Starts waiting sequences while there are slots and KV pages. They start in order, so none starves. The only exception is a
    /// fork, which lets later requests pass while it waits for its prompt.
    fn admit(&mut self, kv_cache: &mut KvCacheManager) {
        for index in 0..self.running.len() {
            if kv_cache.is_loading(self.running[index].id) {
                self.restore_prefix(index, kv_cache);
            }
        }
        while let Some(next) = self.next_to_admit(kv_cache) {
            let sequence = self.waiting.remove(next);
            kv_cache.admit(sequence.id);
            let index = insert_in_order(&mut self.running, sequence);
            self.restore_prefix(index, kv_cache);
        }
    }

    /// The index of the waiting sequence whose turn it is, if there is room for it.
    fn next_to_admit(&self, kv_cache: &KvCacheManager) -> Option<usize> {
        let next = self.waiting.iter().position(|sequence| !self.awaits_prompt(sequence))?;
        // The forks before it keep their claim to a slot.
        let has_slot = self.running.len() + next < self.limits.sequences;
        (has_slot && kv_cache.can_admit(&self.waiting[next], &self.running)).then_some(next)
    }

    fn restore_prefix(&mut self, index: usize, kv_cache: &mut KvCacheManager) {
        let sequence = &mut self.running[index];
        kv_cache.restore_prefix(sequence);
        if !sequence.has_started && !kv_cache.is_loading(sequence.id) {
            sequence.has_started = true;
            sequence.max_computed = sequence.computed;
            self.events.push((sequence.id, Event::Started { cached: sequence.computed }));
        }
    }

    /// A fork starts from the snapshot that the first of its request to run leaves before the prompt's last token.
    fn awaits_prompt(&self, fork: &Sequence) -> bool {
        let is_prefilling = |other: &Sequence| {
            other.first_sibling == fork.first_sibling && other.computed + 1 < fork.tokens.len()
        };
        !fork.has_started && self.running.iter().any(is_prefilling)
    }

    /// Shares out the step's rows, and preempts until there are KV pages for all of them.
    fn allot_rows(&mut self, kv_cache: &mut KvCacheManager) -> Vec<Allotment> {
        loop {
            let allotments = chunked_prefill::allot(&self.running, &self.limits, kv_cache);
            if self.allocate_pages(&allotments, kv_cache) {
                return allotments;
            }
            self.preempt_newest(kv_cache);
        }
    }

    /// Returns whether there were KV pages for all rows.
    fn allocate_pages(&self, allotments: &[Allotment], kv_cache: &mut KvCacheManager) -> bool {
        allotments
            .iter()
            .all(|allotment| kv_cache.allocate(self.running[allotment.index].id, allotment.positions.end))
    }

    fn preempt_newest(&mut self, kv_cache: &mut KvCacheManager) {
        assert!(
            self.running.len() > 1,
            "the page pool holds a whole context, so the oldest sequence always fits"
        );
        let mut sequence = self.running.remove(self.running.len() - 1);
        kv_cache.preempt(&sequence);
        sequence.computed = 0;
        sequence.valid_from = 0;
        insert_in_order(&mut self.waiting, sequence);
        self.preemptions += 1;
    }

    fn describe(
        &self,
        allotment: &Allotment,
        early_exit: bool,
        kv_cache: &KvCacheManager,
    ) -> ScheduledSequence {
        let sequence = &self.running[allotment.index];
        let positions = allotment.positions.clone();
        let has_logits = !early_exit && !sequence.is_embedded();
        let has_output = |&position: &usize| {
            has_logits && (position + 1 == positions.end || sequence.reports_logits(position))
        };
        ScheduledSequence {
            id: sequence.id,
            tokens: sequence.tokens[positions.clone()].to_vec(),
            page_table: kv_cache.page_table(sequence.id),
            output_positions: positions.clone().filter(has_output).collect(),
            first_unreported: sequence.max_computed,
            valid_from: sequence.valid_from,
            reaches_end: positions.end == sequence.tokens.len(),
            readout: Readout::Logits,
            rankings: Vec::new(),
            is_embedded: sequence.is_embedded(),
            ngrams: NgramWindow::around(&positions, &sequence.tokens),
            max_draft_tokens: 0,
            draft: Vec::new(),
            positions,
        }
    }

    /// Decode rows with logits that the step still has room for.
    fn spare_rows(&self, sequences: &[ScheduledSequence]) -> usize {
        let decoding = sequences.iter().filter(|scheduled| scheduled.phase() == Phase::Decode);
        let decode_rows: usize = decoding.map(|scheduled| scheduled.positions.len()).sum();
        let output_rows: usize = sequences.iter().map(|scheduled| scheduled.output_positions.len()).sum();
        (self.limits.decode_rows - decode_rows).min(self.limits.output_rows - output_rows)
    }

    /// Allocates KV pages for a decoding sequence's draft tokens, and returns how many it may have. It preempts nobody.
    fn reserve_lookahead(
        &self,
        allotment: &Allotment,
        spare_rows: usize,
        kv_cache: &mut KvCacheManager,
    ) -> usize {
        let sequence = &self.running[allotment.index];
        let len = sequence.tokens.len();
        let start = allotment.positions.start;
        // A drafter starts from the state just before the last token.
        let is_decoding = start > 0 && start + 1 == len && sequence.tokens[start].phase == Phase::Decode;
        if !self.limits.drafts || !is_decoding || sequence.one_row_per_step {
            return 0;
        }
        // The step samples one token beyond the last accepted draft token.
        let useful = sequence.max_len.map_or(0, |max_len| max_len.saturating_sub(len + 1));
        let count = useful.min(spare_rows).min(MAX_DRAFT_TOKENS);
        // DSpark writes a whole block, however little of it is used.
        let lookahead = self.limits.context.min(len + MAX_DRAFT_TOKENS);
        if count > 0 && kv_cache.allocate(sequence.id, lookahead) { count } else { 0 }
    }

    /// The image that the vision encoder has begun, if it is still awaited, and else the oldest sequence's.
    fn next_image(&mut self, kv_cache: &KvCacheManager) -> Option<Arc<ImageToken>> {
        let ready = self.running.iter().filter(|sequence| !kv_cache.is_loading(sequence.id));
        let awaited = ready.filter_map(Sequence::awaited_image);
        let image = awaited.min_by_key(|image| Some(image.key) != self.current_image)?.clone();
        self.current_image = Some(image.key);
        Some(image)
    }

    /// Moves the batch's sequences on by their `updates`, takes the snapshots that are due, and ends those that are done.
    pub fn update(
        &mut self,
        batch: &Batch,
        updates: Vec<SequenceUpdate>,
        image_update: ImageUpdate,
        kv_cache: &mut KvCacheManager,
    ) {
        for (scheduled, update) in batch.sequences.iter().zip(updates) {
            let index = self.running.partition_point(|sequence| sequence.id < scheduled.id);
            let sequence = &mut self.running[index];
            if let Some(receptive_field) = self.limits.receptive_field.filter(|_| batch.early_exit) {
                sequence.valid_from = scheduled.positions.end + receptive_field;
            }
            sequence.tokens.extend(update.tokens.into_iter().map(crate::Token::generated));
            let newly_computed = sequence.computed..update.computed;
            sequence.computed = update.computed;
            for token in &mut sequence.tokens[newly_computed.clone()] {
                token.drop_image_embedding();
            }
            kv_cache.take_due_snapshots(sequence, newly_computed);

            if scheduled.phase() == Phase::Prefill && sequence.computed > sequence.max_computed {
                self.events.push((sequence.id, Event::Prefilled { done: sequence.computed }));
            }
            sequence.max_computed = sequence.max_computed.max(sequence.computed);
            self.events.extend(update.events.into_iter().map(|event| (scheduled.id, event)));
            match update.end {
                None => {}
                Some(Ok(reason)) => {
                    kv_cache.finish(&self.running.remove(index));
                    self.events.push((scheduled.id, Event::Finished(reason)));
                }
                Some(Err(error)) => self.fail_where(|sequence| sequence.id == scheduled.id, &error, kv_cache),
            }
        }
        if let Some(image) = &batch.image {
            self.update_image(image, image_update, kv_cache);
        }
    }

    /// Gives an image's embeddings to the sequences that wait for it. A failure of the encoder ends only those.
    fn update_image(&mut self, image: &ImageToken, update: ImageUpdate, kv_cache: &mut KvCacheManager) {
        let waits =
            |sequence: &Sequence| sequence.awaited_image().is_some_and(|awaited| awaited.key == image.key);
        match update {
            Ok(None) => {}
            Ok(Some(embeddings)) => {
                for sequence in self.running.iter_mut().filter(|sequence| waits(sequence)) {
                    let first = sequence.awaited_image().map_or(0, |awaited| awaited.index);
                    for (token, embedding) in
                        sequence.tokens[sequence.computed..].iter_mut().zip(&embeddings[first..])
                    {
                        token.embedding = Some(embedding.clone());
                    }
                }
            }
            Err(error) => self.fail_where(waits, &error.into(), kv_cache),
        }
    }

    pub fn fail_running(&mut self, error: &Arc<Error>, kv_cache: &mut KvCacheManager) {
        self.fail_where(|_| true, error, kv_cache);
    }

    pub fn fail_waiting(&mut self, error: &Arc<Error>, kv_cache: &mut KvCacheManager) {
        for sequence in self.waiting.drain(..) {
            kv_cache.free(sequence.id);
            self.events.push((sequence.id, Event::Failed(error.clone())));
        }
    }

    /// Ends some running sequences, and caches nothing more of them.
    fn fail_where(
        &mut self,
        fails: impl Fn(&Sequence) -> bool,
        error: &Arc<Error>,
        kv_cache: &mut KvCacheManager,
    ) {
        for sequence in self.running.extract_if(.., |sequence| fails(sequence)) {
            kv_cache.free(sequence.id);
            self.events.push((sequence.id, Event::Failed(error.clone())));
        }
    }

    pub fn take_events(&mut self) -> Vec<(SequenceId, Event)> {
        std::mem::take(&mut self.events)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty() && self.events.is_empty()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn preemptions(&self) -> u64 {
        self.preemptions
    }
}

/// Keeps a queue sorted by id, and returns the sequence's index.
fn insert_in_order(queue: &mut Vec<Sequence>, sequence: Sequence) -> usize {
    let index = queue.partition_point(|other| other.id < sequence.id);
    queue.insert(index, sequence);
    index
}
