//! Picks the rows of the next step.

use std::ops::Range;

use minke_graph::Class;

use crate::limits::Limits;
use crate::sequence::Sequence;

/// Consecutive positions of one sequence, all of one class.
#[derive(Debug)]
pub(crate) struct Pick {
    pub slot: usize,
    pub positions: Range<usize>,
}

/// Output rows are served first, so that a long prompt delays no answer by more than a chunk. In the result, prompt
/// rows come first, as a step needs them.
pub(crate) fn pick(sequences: &[Option<Sequence>], limits: &Limits) -> Vec<Pick> {
    let waiting = || sequences.iter().flatten().filter(|sequence| !sequence.pending().is_empty());
    let deepest = waiting().map(|sequence| sequence.computed + limits.output_rows).max().unwrap_or(0);
    let mut wanted_room = limits.wanted_rows;
    let mut take = |class: Class, mut room: usize| {
        let mut picks = Vec::new();
        for sequence in waiting() {
            let mut end = sequence.computed;
            while room > 0 && sequence.tokens.get(end).is_some_and(|token| token.class == class) {
                let Some(left) = wanted_room.checked_sub(sequence.wants(end).into()) else { break };
                (wanted_room, room, end) = (left, room - 1, end + 1);
            }
            picks.extend(
                (end > sequence.computed)
                    .then_some(Pick { slot: sequence.slot, positions: sequence.computed..end }),
            );
        }
        picks
    };
    let outputs = take(Class::Output, limits.output_rows);
    take(Class::Prompt, limits.chunk_from(deepest)).into_iter().chain(outputs).collect()
}
