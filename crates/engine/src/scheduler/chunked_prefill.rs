//! Shares out a step's rows among the running sequences.
//!
//! Decode rows come first. Prompts then share one chunk, a row each in turn, so that a long prompt holds up neither an answer
//! nor a short prompt.

use std::ops::Range;

use minke_graph::Phase;

use crate::kv_cache::KvCacheManager;
use crate::limits::Limits;
use crate::sequence::Sequence;

/// The most prefill rows in a step that also has decode rows, each of which waits for the whole step.
pub(super) const CHUNK_BESIDE_DECODE: usize = 128;

/// The positions that one sequence computes in a step. All are of one phase.
#[derive(Debug)]
pub(super) struct Allotment {
    /// The sequence's index in the running queue.
    pub index: usize,
    pub positions: Range<usize>,
    /// Positions below this need no logits and no snapshot. An allotment never crosses it.
    early_exit_until: usize,
}

impl Allotment {
    pub fn may_exit_early(&self) -> bool {
        self.positions.start < self.early_exit_until
    }
}

/// What is left of a step.
struct Budget {
    rows: usize,
    /// Rows whose logits are computed.
    output_rows: usize,
}

/// In the result, prefill comes before decode, as the graph needs its rows.
pub(super) fn allot(running: &[Sequence], limits: &Limits, kv_cache: &KvCacheManager) -> Vec<Allotment> {
    let empty_allotments = |receptive_field: Option<usize>| {
        let ready = running.iter().enumerate().filter(|(_, sequence)| !kv_cache.is_loading(sequence.id));
        let empty = |(index, sequence): (usize, &Sequence)| Allotment {
            index,
            positions: sequence.computed..sequence.computed,
            early_exit_until: receptive_field.map_or(0, |receptive_field| {
                sequence.early_exit_until(receptive_field, kv_cache.snapshot_interval())
            }),
        };
        ready.map(empty).collect()
    };
    let mut budget = Budget { rows: limits.decode_rows, output_rows: limits.output_rows };
    let decode = round_robin(empty_allotments(None), running, Phase::Decode, &mut budget);

    let deepest = running.iter().map(|sequence| sequence.computed + limits.decode_rows).max().unwrap_or(0);
    budget.rows = limits.chunk_from(deepest);
    if !decode.is_empty() {
        budget.rows = budget.rows.min(CHUNK_BESIDE_DECODE);
    }
    let mut allotments =
        round_robin(empty_allotments(limits.receptive_field), running, Phase::Prefill, &mut budget);
    allotments.extend(decode);
    allotments
}

/// Grows the allotments by a row each in turn, and returns those that have got any.
fn round_robin(
    mut allotments: Vec<Allotment>,
    running: &[Sequence],
    phase: Phase,
    budget: &mut Budget,
) -> Vec<Allotment> {
    let mut growing: Vec<&mut Allotment> = allotments.iter_mut().collect();
    while !growing.is_empty() {
        growing.retain_mut(|allotment| add_row(allotment, &running[allotment.index], phase, budget));
    }
    allotments.retain(|allotment| !allotment.positions.is_empty());
    allotments
}

/// Returns whether the sequence's next token has become a row.
fn add_row(allotment: &mut Allotment, sequence: &Sequence, phase: Phase, budget: &mut Budget) -> bool {
    let position = allotment.positions.end;
    let is_first = allotment.positions.is_empty();
    let is_ready =
        sequence.tokens.get(position).is_some_and(|token| token.phase == phase && token.is_ready());
    let must_stop =
        position == allotment.early_exit_until || (phase == Phase::Decode && sequence.one_row_per_step);
    // Only the last row needs logits, so a further row adds no output row, unless the previous row's logits are reported.
    let adds_output = !sequence.is_embedded() && (is_first || sequence.reports_logits(position - 1));
    let output_rows = usize::from(adds_output);
    if !is_ready || (must_stop && !is_first) || budget.rows == 0 || output_rows > budget.output_rows {
        return false;
    }
    budget.rows -= 1;
    budget.output_rows -= output_rows;
    allotment.positions.end += 1;
    true
}
