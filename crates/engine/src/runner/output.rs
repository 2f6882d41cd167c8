//! What a forward pass gives back.

use std::sync::Arc;

use minke_graph::ops::{ArgMax, Listed};
use minke_graph::{Graph, Results, Value};
use minke_models::{ARGMAX, HIDDEN_STATES, LOGITS, SHORTLIST};

use crate::batch::ImageUpdate;
use crate::{Error, sampler};

pub(crate) struct ModelOutput {
    /// The graph's results by name: logits, their shortlist or their argmax, and any hidden states.
    names: Vec<(String, Value)>,
    results: Results,
    pub image: ImageUpdate,
    /// Set in place of any rows if the batch's Engram inputs could not be read. Sequences outside the batch go on.
    pub input_error: Option<Arc<Error>>,
}

impl Default for ModelOutput {
    fn default() -> Self {
        Self { names: Vec::new(), results: Results::default(), image: Ok(None), input_error: None }
    }
}

impl ModelOutput {
    pub fn set_results(&mut self, graph: &Graph, results: Results) {
        self.names = graph.results.clone();
        self.results = results;
    }

    /// `index` counts the rows that have an output, in the order of the batch.
    pub fn row(&self, index: usize) -> RowOutput<'_> {
        RowOutput { output: self, index }
    }

    /// A row's hidden state after the final norm, `[hidden]`. `row` counts all rows of the batch.
    pub fn hidden_state(&self, row: usize) -> &[f32] {
        self.get(HIDDEN_STATES, row).expect("the step has a sequence that is embedded")
    }

    fn get(&self, name: &str, row: usize) -> Option<&[f32]> {
        let (_, value) = self.names.iter().find(|(other, _)| other == name)?;
        Some(self.results.row(*value, row))
    }
}

/// One row of a [`ModelOutput`].
#[derive(Clone, Copy)]
pub(crate) struct RowOutput<'a> {
    output: &'a ModelOutput,
    index: usize,
}

impl<'a> RowOutput<'a> {
    pub fn get(self, name: &str) -> Option<&'a [f32]> {
        self.output.get(name, self.index)
    }

    /// `[vocabulary]`, or `None` in a step that reads back only a shortlist or the argmax.
    pub fn logits(self) -> Option<&'a [f32]> {
        self.get(LOGITS)
    }

    pub fn shortlist(self) -> Option<Listed<'a>> {
        let [keys, logits, peaks, pivots, masses] = SHORTLIST.map(|name| self.get(name));
        Some(Listed {
            keys: bytemuck::cast_slice(keys?),
            logits: logits?,
            peaks: peaks?,
            pivots: pivots?,
            masses: masses?.as_chunks().0,
        })
    }

    pub fn is_finite(self) -> bool {
        // A fold has no early exit, so it vectorises.
        let logits_are_finite =
            self.logits().unwrap_or_default().iter().fold(true, |all, logit| all & logit.is_finite());
        let argmax_ids = self.get(ARGMAX[0]).unwrap_or_default();
        logits_are_finite
            && self.shortlist().is_none_or(|listed| listed.peak().is_finite())
            && argmax_ids.iter().all(|id| id.to_bits() != ArgMax::NOT_FINITE)
    }

    /// In a greedy step, the first token with the largest logit. The device gives one candidate for each part of the vocabulary.
    pub fn argmax(self) -> u32 {
        let [ids, logits] = ARGMAX.map(|name| self.get(name).expect("the step is greedy"));
        ids[sampler::argmax(logits)].to_bits()
    }

    /// The hidden state after each layer, by name.
    pub fn taps(self) -> Vec<(String, Vec<f32>)> {
        let taps = self.output.names.iter().filter(|(name, _)| name != LOGITS && name != HIDDEN_STATES);
        taps.map(|(name, value)| (name.clone(), self.output.results.row(*value, self.index).to_vec()))
            .collect()
    }
}
