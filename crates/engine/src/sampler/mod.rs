//! From logits to tokens: sampling, and the verification of speculative decoding.
//!
//! A token is a pure function of its logits, the tokens before it, the settings and the seed.

mod gumbel;
mod logprobs;
mod loop_guard;
mod penalties;
mod state;

use std::collections::HashMap;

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

    /// Gives an update for each of the batch's sequences.
    pub fn sample(&mut self, batch: &Batch, output: &ModelOutput) -> Vec<SequenceUpdate> {
        let mut rows = (0..).map(|index| output.row(index));
        let mut updates = Vec::new();
        for scheduled in &batch.sequences {
            let known_rows = Vec::from_iter(rows.by_ref().take(scheduled.output_positions.len()));
            let draft_rows = Vec::from_iter(rows.by_ref().take(scheduled.draft.len()));
            let computed = scheduled.positions.start;
            let mut update = SequenceUpdate { computed, tokens: Vec::new(), events: Vec::new(), end: None };
            update.end = self.sample_sequence(scheduled, &known_rows, &draft_rows, &mut update).transpose();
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
        let mut finish = append_token(state, known_rows[known_rows.len() - 1], &self.stop_tokens, update)?;

        // Speculative verification. A draft token's row is valid if the sampler has just chosen that very token. Rejected rows
        // need no undoing: their KV entries lie past the sequence's end, and are overwritten.
        for (drafted, row) in scheduled.draft.iter().zip(draft_rows) {
            if finish.is_some() || update.tokens.last() != Some(drafted) || state.is_stopped_by_caller() {
                break;
            }
            if !row.is_finite() {
                return Err(Error::NotFinite);
            }
            update.computed += 1;
            finish = append_token(state, *row, &self.stop_tokens, update)?;
        }
        Ok(finish)
    }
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
    }
}
