//! From hidden states to embeddings: averages each sequence's pooled positions, over as many steps as its prefill takes.
//!
//! Sums are F64 and run in order of position, so an embedding does not depend on how its text was cut into chunks.

use std::collections::HashMap;
use std::ops::Range;

use crate::batch::{Batch, SequenceUpdate};
use crate::runner::ModelOutput;
use crate::{Error, Event, SequenceId};

/// The running sums of the sequences that are embedded.
#[derive(Default)]
pub(crate) struct Pooler(HashMap<SequenceId, Sum>);

struct Sum {
    /// `[hidden]`, or empty before the first pooled position.
    values: Vec<f64>,
    /// The pooled positions that have not been added yet. A preempted sequence computes earlier ones again.
    remaining: Range<usize>,
    count: usize,
}

impl Pooler {
    pub fn add(&mut self, id: SequenceId, positions: Range<usize>) {
        self.0.insert(id, Sum { values: Vec::new(), count: positions.len(), remaining: positions });
    }

    pub fn remove(&mut self, id: SequenceId) {
        self.0.remove(&id);
    }

    /// Adds a step's hidden states to the sums. The update of a sequence that has reached its end gets its embedding.
    pub fn pool(&mut self, batch: &Batch, output: &ModelOutput, updates: &mut [SequenceUpdate]) {
        let mut next_row = 0;
        for (scheduled, update) in batch.sequences.iter().zip(updates) {
            let first_row = next_row;
            next_row += scheduled.positions.len() + scheduled.draft.len();
            let has_failed = matches!(update.end, Some(Err(_)));
            let Some(sum) = self.0.get_mut(&scheduled.id).filter(|_| !has_failed) else { continue };
            for (row, position) in (first_row..).zip(scheduled.positions.clone()) {
                if position == sum.remaining.start {
                    sum.add(output.hidden_state(row));
                }
            }
            if !sum.values.iter().all(|value| value.is_finite()) {
                update.computed = scheduled.positions.start;
                update.end = Some(Err(Error::HiddenStateNotFinite.into()));
            } else if scheduled.reaches_end {
                update.events.push(Event::Embedding(sum.mean()));
            }
        }
    }
}

impl Sum {
    fn add(&mut self, hidden_state: &[f32]) {
        self.values.resize(hidden_state.len(), 0.0);
        for (sum, &value) in self.values.iter_mut().zip(hidden_state) {
            *sum += f64::from(value);
        }
        self.remaining.start += 1;
    }

    fn mean(&self) -> Vec<f32> {
        assert!(self.remaining.is_empty(), "every pooled position has been computed");
        self.values.iter().map(|sum| (sum / self.count as f64) as f32).collect()
    }
}
