use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use minke_engine::Logprobs;

use super::{Batch, Piece, Reply, Update};
use crate::{Finish, Result, Usage};

/// Ends an [`Answer`] from any thread.
#[derive(Clone, Debug)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    /// The answer ends after the step that is running, as [`Finish::Cancelled`]. One that has ended is left as it is.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// An answer in progress: an iterator over its pieces. Dropping it stops it, and keeps what is computed in the prefix cache.
#[derive(Debug)]
#[must_use = "an answer is computed only as it is read"]
pub struct Answer<'a> {
    /// Has only this answer, at index 0.
    batch: Batch<'a>,
    canceller: Canceller,
}

impl<'a> Answer<'a> {
    pub(super) fn new(batch: Batch<'a>) -> Self {
        Self { batch, canceller: Canceller(Arc::default()) }
    }

    /// Computes the rest of the answer, and gives that part's text, without reasoning.
    pub fn text(&mut self) -> Result<String> {
        let mut text = String::new();
        for piece in self {
            if let Piece::Text(more) = piece? {
                text += &more;
            }
        }
        Ok(text)
    }

    /// Computes the rest of the answer, and gives all of it, with its reasoning and tool calls.
    pub fn reply(mut self) -> Result<Reply> {
        self.text()?;
        self.batch.replies().remove(0)
    }

    /// A handle for another thread, since a long prompt keeps this one waiting for the first piece.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Why the answer ended, once it has.
    pub fn finish(&self) -> Option<Finish> {
        self.batch.reply(0).finish
    }

    /// The tokens and the time that the answer has taken so far.
    pub fn usage(&self) -> Usage {
        self.batch.reply(0).usage
    }

    /// One for each token so far, and last for a stop token that has ended the answer, if
    /// [`Generation::logprobs`](minke_engine::Generation::logprobs) asked for them.
    pub fn logprobs(&self) -> &[Logprobs] {
        &self.batch.reply(0).logprobs
    }
}

impl Iterator for Answer<'_> {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        let Canceller(is_cancelled) = &self.canceller;
        let (_, update) = self.batch.next_with(|batch| {
            if is_cancelled.load(Ordering::Relaxed) {
                batch.cancel(0);
            }
        })?;
        match update {
            Update::Piece(piece) => Some(Ok(piece)),
            Update::Failed(error) => Some(Err(error)),
            Update::Finished(_) => None,
        }
    }
}
