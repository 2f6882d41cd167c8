use minke_engine::Logprobs;

use super::{Batch, Canceller, Piece, Reply, Update};
use crate::{Finish, Result, Usage};

/// An answer in progress: an iterator over its pieces. Dropping it stops it, and keeps what is computed in the prefix cache.
#[derive(Debug)]
#[must_use = "an answer is computed only as it is read"]
pub struct Answer<'a> {
    /// Has only this answer, at index 0.
    batch: Batch<'a>,
}

impl<'a> Answer<'a> {
    pub(super) fn new(batch: Batch<'a>) -> Self {
        Self { batch }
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
        self.batch.canceller(0)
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
        let (_, update) = self.batch.next()?;
        match update {
            Update::Piece(piece) => Some(Ok(piece)),
            Update::Failed(error) => Some(Err(error)),
            Update::Finished(_) => None,
        }
    }
}
