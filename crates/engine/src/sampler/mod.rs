//! From logits to tokens: sampling, and the verification of speculative decoding.
//!
//! A token is a pure function of its logits, the tokens before it, the settings and the seed.

mod gumbel;
mod logprobs;
mod loop_guard;
mod penalties;
mod shortlist;
mod state;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use self::gumbel::{argmax, probability};
use self::state::Sampled;
pub(crate) use self::state::SamplingState;
use crate::batch::{Batch, ScheduledSequence, SequenceUpdate};
use crate::runner::{ModelOutput, RowOutput};
use crate::{Error, Event, Finish, Report, Result, SequenceId};

pub(crate) struct Sampler {
    /// For each sequence that generates. The others only compute their tokens.
    states: HashMap<SequenceId, SamplingState>,
    stop_tokens: Vec<u32>,
}

impl Sampler {
    pub fn new(stop_tokens: Vec<u32>) -> Self {
        Self { states: HashMap::new(), stop_tokens }
    }

    pub fn add(&mut self, id: SequenceId, state: SamplingState) {
        self.states.insert(id, state);
    }

    pub fn remove(&mut self, id: SequenceId) {
        self.states.remove(&id);
    }

    pub fn state(&self, id: SequenceId) -> Option<&SamplingState> {
        self.states.get(&id)
    }

    /// Says for each of the batch's sequences how much of its logits must be read back. Its draft tokens must be known.
    pub fn choose_readouts(&self, batch: &mut Batch) {
        for scheduled in &mut batch.sequences {
            if let Some(state) = self.states.get(&scheduled.id) {
                (scheduled.readout, scheduled.rankings) = state.readout(1 + scheduled.draft.len());
            }
        }
    }

    /// Gives an update for each of the batch's sequences.
    pub fn sample(&mut self, batch: &Batch, output: &ModelOutput) -> Vec<SequenceUpdate> {
        let mut rows = (0..).map(|index| output.row(index));
        let mut updates = Vec::new();
        for scheduled in &batch.sequences {
            let known_rows = Vec::from_iter(rows.by_ref().take(scheduled.output_positions.len()));
            let draft_rows = Vec::from_iter(rows.by_ref().take(scheduled.draft.len()));
            let computed = scheduled.positions.start;
            let mut update = SequenceUpdate { computed, tokens: Vec::new(), events: Vec::new(), end: None };
            update.end = match &output.input_error {
                Some(error) => Some(Err(error.clone())),
                None => self
                    .sample_sequence(scheduled, &known_rows, &draft_rows, &mut update)
                    .map_err(Arc::new)
                    .transpose(),
            };
            if !scheduled.draft.is_empty() {
                let pairs = scheduled.draft.iter().zip(&update.tokens);
                let accepted = pairs.take_while(|(drafted, sampled)| drafted == sampled).count();
                update.events.insert(0, Event::Drafted { verified: scheduled.draft.len(), accepted });
            }
            updates.push(update);
        }
        updates
    }

    /// Fills in `update`, and returns why the sequence ends, if it does.
    fn sample_sequence(
        &mut self,
        scheduled: &ScheduledSequence,
        known_rows: &[RowOutput],
        draft_rows: &[RowOutput],
        update: &mut SequenceUpdate,
    ) -> Result<Option<Finish>> {
        let outputs = || scheduled.output_positions.iter().copied().zip(known_rows);
        // Before `valid_from`, the last layers read what other sequences have left in the ring buffers.
        if outputs().any(|(position, row)| position + 1 >= scheduled.valid_from && !row.is_finite()) {
            return Err(Error::NotFinite);
        }
        update.computed = scheduled.positions.end;
        for (position, row) in outputs().filter(|(position, _)| *position >= scheduled.first_unreported) {
            let taps = match scheduled.tokens[position - scheduled.positions.start].report {
                Report::Nothing => continue,
                Report::Logits => Vec::new(),
                Report::Taps => row.taps(),
            };
            update.events.push(Event::Logits {
                position,
                logits: row.logits().unwrap_or_default().to_vec(),
                taps,
            });
        }
        if !scheduled.reaches_end {
            return Ok(None);
        }
        let Some(state) = self.states.get_mut(&scheduled.id) else { return Ok(Some(Finish::Stop)) };
        match append_token(state, known_rows[known_rows.len() - 1], &self.stop_tokens, update)? {
            None => verify_draft(state, &scheduled.draft, draft_rows, &self.stop_tokens, update),
            finish => Ok(finish),
        }
    }
}

/// Speculative verification. A draft token is accepted if the sampler has just chosen that very token, and its row then gives
/// the next. Rejected rows need no undoing: their KV entries lie past the sequence's end, and are overwritten.
fn verify_draft(
    state: &mut SamplingState,
    draft: &[u32],
    rows: &[RowOutput],
    stop_tokens: &[u32],
    update: &mut SequenceUpdate,
) -> Result<Option<Finish>> {
    for (index, (drafted, &row)) in draft.iter().zip(rows).enumerate() {
        if update.tokens.get(index) != Some(drafted) || state.is_stopped_by_caller() {
            break;
        }
        if !row.is_finite() {
            return Err(Error::NotFinite);
        }
        update.computed += 1;
        if let Some(finish) = append_token(state, row, stop_tokens, update)? {
            return Ok(Some(finish));
        }
    }
    Ok(None)
}

/// Samples one token from a row, and returns why the sequence ends, if it does.
fn append_token(
    state: &mut SamplingState,
    row: RowOutput,
    stop_tokens: &[u32],
    update: &mut SequenceUpdate,
) -> Result<Option<Finish>> {
    if let Some(reason) = state.finish_reason() {
        return Ok(Some(reason));
    }
    match state.sample(row, stop_tokens)? {
        Sampled::Token(token, logprobs) => {
            update.tokens.push(token);
            update.events.push(Event::Token { token, logprobs });
            Ok(state.finish_reason())
        }
        Sampled::Stop(logprobs) => {
            update.events.extend(logprobs.map(|logprobs| Event::StopToken { logprobs }));
            Ok(Some(Finish::Stop))
        }
        Sampled::Undecided => {
            // Like a rejected draft token's, the row does not count. The next step computes it again, to the same bits.
            update.computed -= 1;
            Ok(None)
        }
    }
}
