//! What passes between the engine's parts in one step. It is plain data, so no part borrows another's state.

use std::ops::Range;
use std::sync::Arc;

use minke_graph::ops::Ranking;
use minke_graph::{PageTable, Phase, Readout};
use minke_models::Ngram;

use crate::{Error, Event, Finish, ImageToken, Result, SequenceId, Token};

/// The work of one forward pass, like vLLM's `SchedulerOutput`.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    /// Prefill before decode, as the graph needs its rows.
    pub sequences: Vec<ScheduledSequence>,
    /// Whether the forward pass ends after the last layer that writes to KV pages. No row then has logits.
    pub early_exit: bool,
    /// Decode rows that are left for draft tokens.
    pub spare_rows: usize,
    /// The image that the vision encoder works on beside the forward pass.
    pub image: Option<Arc<ImageToken>>,
}

/// One sequence's rows in a batch: consecutive positions of one phase, and then any draft tokens.
#[derive(Debug)]
pub(crate) struct ScheduledSequence {
    pub id: SequenceId,
    pub positions: Range<usize>,
    /// One for each of `positions`.
    pub tokens: Vec<Token>,
    pub page_table: PageTable,
    /// The positions whose logits are computed, ascending. The last position is among them, since its logits show that the
    /// rows are finite, before anything of them is cached. There are none if the batch exits early or the sequence is embedded.
    pub output_positions: Vec<usize>,
    /// Logits before this position have been reported already, before a preemption.
    pub first_unreported: usize,
    /// After early exits, logits are right only for lengths from this on.
    pub valid_from: usize,
    /// Whether `positions` reach the sequence's last token, so that the next one is sampled.
    pub reaches_end: bool,
    /// The least of its logits that will do, which the sampler fills in.
    pub readout: Readout,
    /// With [`Readout::Shortlist`], a ranking for the last position and for each draft token.
    pub rankings: Vec<Ranking>,
    /// Whether the pooler needs its hidden states.
    pub is_embedded: bool,
    pub ngrams: NgramWindow,
    /// Draft tokens for which KV pages are reserved.
    pub max_draft_tokens: usize,
    /// The draft tokens to verify, which the speculator fills in.
    pub draft: Vec<u32>,
}

impl ScheduledSequence {
    pub fn phase(&self) -> Phase {
        self.tokens[0].phase
    }

    /// The n-gram that ends in each row, draft tokens included.
    pub fn row_ngrams(&self) -> impl Iterator<Item = Ngram> {
        let id_at = |position: usize| match position.checked_sub(self.positions.end) {
            None => self.ngrams.id_at(position),
            Some(index) => Some(self.draft[index]),
        };
        (self.positions.start..self.positions.end + self.draft.len()).map(move |end| Ngram::at(end, id_at))
    }

    /// The n-grams of the prompt's next chunk, whose Engram rows are read ahead.
    pub fn upcoming_ngrams(&self) -> impl Iterator<Item = Ngram> {
        let positions = self.positions.end..self.ngrams.first + self.ngrams.ids.len();
        positions.map(|end| Ngram::at(end, |position| self.ngrams.id_at(position)))
    }
}

/// The token ids around a sequence's rows, from which V4.1's Engram tables are looked up.
#[derive(Debug)]
pub(crate) struct NgramWindow {
    first: usize,
    /// `None` for a position that brings an embedding.
    ids: Vec<Option<u32>>,
}

impl NgramWindow {
    /// Covers the n-grams of `positions`, and of as many positions after them.
    pub fn around(positions: &Range<usize>, tokens: &[Token]) -> Self {
        let first = positions.start.saturating_sub(Ngram::MAX_LEN);
        let end = tokens.len().min(positions.end + positions.len());
        let id =
            |token: &Token| (token.embedding.is_none() && token.image_token.is_none()).then_some(token.id);
        Self { first, ids: tokens[first..end].iter().map(id).collect() }
    }

    fn id_at(&self, position: usize) -> Option<u32> {
        self.ids[position - self.first]
    }
}

/// What a step has made of one scheduled sequence.
#[derive(Debug)]
pub(crate) struct SequenceUpdate {
    /// Tokens that the KV cache now has, accepted draft tokens included.
    pub computed: usize,
    /// The tokens that were sampled.
    pub tokens: Vec<u32>,
    /// The events that the engine's caller gets for this sequence.
    pub events: Vec<Event>,
    /// How the sequence ends, if it does.
    pub end: Option<Result<Finish, Arc<Error>>>,
}

/// What the vision encoder has made of [`Batch::image`]: its embeddings once the last chunk is done, and `None` before.
pub(crate) type ImageUpdate = Result<Option<Vec<Arc<[f32]>>>>;
