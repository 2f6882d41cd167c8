use std::ops::Range;
use std::sync::Arc;

use crate::{CacheSalt, ImageToken, MAX_CHUNK, Report, Request, SequenceId, Token};

/// The last so many message boundaries of a prompt always get a snapshot.
const RECENT_BOUNDARIES: usize = 4;
/// Earlier boundaries get one if they are so many tokens apart. So does the first, which ends the system prompt.
const BOUNDARY_SPACING: usize = 2048;

/// A list of tokens that is to be computed, and perhaps extended by sampling.
pub(crate) struct Sequence {
    pub id: SequenceId,
    /// The first sequence of its request. The others are forks, which share the prompt's KV pages.
    pub first_sibling: SequenceId,
    pub has_forks: bool,
    pub tokens: Vec<Token>,
    /// The length at which sampling stops, or `None` if nothing is sampled.
    pub max_len: Option<usize>,
    /// The positions whose hidden states make its embedding. Empty unless it is embedded.
    pub pooled: Range<usize>,
    pub one_row_per_step: bool,
    pub salt: CacheSalt,
    /// Whether it may start only from the snapshots of its own request.
    pub skips_cache: bool,
    /// Lengths at which the prefix cache takes a snapshot, ascending.
    snapshot_lengths: Vec<usize>,
    /// Tokens that the KV cache has. The rest wait for a step.
    pub computed: usize,
    /// The most that `computed` has been. After a preemption, those tokens are computed again without events.
    pub max_computed: usize,
    /// After early exits, logits and snapshots are right only for lengths from this on.
    pub valid_from: usize,
    /// Whether it has had its `Started` event.
    pub has_started: bool,
    pub is_cancelled: bool,
}

impl Sequence {
    /// `siblings` are all sequences of the request. It samples nothing until `max_len` is set.
    pub fn new(id: SequenceId, siblings: &[SequenceId], request: &Request) -> Self {
        Self {
            id,
            first_sibling: siblings[0],
            has_forks: siblings.len() > 1,
            tokens: request.tokens.clone(),
            max_len: None,
            pooled: 0..0,
            one_row_per_step: request.one_row_per_step,
            salt: request.salt,
            skips_cache: request.skips_cache,
            snapshot_lengths: snapshot_lengths(&request.boundaries, request.tokens.len()),
            computed: 0,
            max_computed: 0,
            valid_from: 0,
            has_started: false,
            is_cancelled: false,
        }
    }

    /// Whether a position's logits are still to be reported.
    pub fn reports_logits(&self, position: usize) -> bool {
        position >= self.max_computed && self.tokens[position].report != Report::Nothing
    }

    /// Whether it ends in an embedding. It then has no logits, and leaves a snapshot only if it is preempted: indexing a
    /// corpus would evict every conversation from the prefix cache, for texts that do not come again.
    pub fn is_embedded(&self) -> bool {
        !self.pooled.is_empty()
    }

    /// Whether a position's logits or hidden state are still needed, so that it must run through every layer.
    fn needs_last_layer(&self, position: usize) -> bool {
        self.reports_logits(position) || (position >= self.max_computed && self.pooled.contains(&position))
    }

    /// Whether the prefix cache takes a snapshot at a length. `interval` is `None` if no later request could use one.
    pub fn has_snapshot_at(&self, len: usize, interval: Option<usize>) -> bool {
        let is_for_later = interval
            .is_some_and(|interval| self.snapshot_lengths.contains(&len) || len.is_multiple_of(interval));
        let is_for_forks = self.has_forks && self.snapshot_lengths.last() == Some(&len);
        (is_for_later && !self.is_embedded()) || is_for_forks
    }

    /// The next positions below this may exit early: no result and no snapshot are needed within `receptive_field` after them.
    pub fn early_exit_until(&self, receptive_field: usize, interval: Option<usize>) -> usize {
        let start = self.computed + 1;
        let horizon = self.tokens.len().min(start + receptive_field + MAX_CHUNK);
        let needed = (start..horizon)
            .find(|&len| self.needs_last_layer(len - 1) || self.has_snapshot_at(len, interval));
        needed.unwrap_or(horizon).saturating_sub(receptive_field)
    }

    /// The image position that comes next, if the vision encoder has yet to give its embedding.
    pub fn awaited_image(&self) -> Option<&Arc<ImageToken>> {
        self.tokens.get(self.computed).filter(|token| !token.is_ready())?.image_token.as_ref()
    }
}

/// The last length is before the prompt's last token: a repeat of the prompt needs that token's logits, and the next turn
/// of a conversation diverges there if its template drops the reasoning.
fn snapshot_lengths(boundaries: &[usize], prompt_len: usize) -> Vec<usize> {
    let inside: Vec<_> = boundaries.iter().copied().filter(|at| (1..prompt_len - 1).contains(at)).collect();
    let (earlier, recent) = inside.split_at(inside.len().saturating_sub(RECENT_BOUNDARIES));
    let mut spaced: Vec<usize> = Vec::new();
    for &boundary in earlier {
        if spaced.last().is_none_or(|&last| boundary >= last + BOUNDARY_SPACING) {
            spaced.push(boundary);
        }
    }
    [&spaced, recent, &[prompt_len - 1]].concat()
}

#[cfg(test)]
mod tests {
    use super::snapshot_lengths;

    #[test]
    fn a_long_history_gets_few_snapshots() {
        let boundaries: Vec<_> = (0..50).map(|message| 100 * message).collect();
        assert_eq!(snapshot_lengths(&boundaries, 5000), [100, 2200, 4300, 4600, 4700, 4800, 4900, 4999]);
        assert_eq!(snapshot_lengths(&[0, 1], 1), [0]);
    }
}
