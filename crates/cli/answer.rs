use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use minke_chat::AnswerParser;
use minke_engine::{Event, SequenceId};

use crate::{Error, Finish, Logprobs, Piece, Result, Session};

/// What an answer has taken so far.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens in the prompt.
    pub prompt_tokens: usize,
    /// Those of them that the cache already had.
    pub cached_tokens: usize,
    /// Tokens in the answer, reasoning included.
    pub answer_tokens: usize,
    /// Spent on the prompt, which also gives the first token.
    pub prefill_time: Duration,
    /// Tokens that were picked after that, a stop token included.
    pub decoded_tokens: usize,
    /// Spent on those.
    pub decode_time: Duration,
    /// Guesses that were checked.
    pub drafted_tokens: usize,
    /// Those of them that were right.
    pub accepted_tokens: usize,
}

/// Ends an [`Answer`] from any thread.
#[derive(Clone, Debug)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    /// The answer ends after the step that is running, as [`Finish::Cancelled`]. One that has ended is left as it is.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// An answer in progress: an iterator over its pieces. Dropping it stops it, and keeps what is computed.
#[must_use = "an answer is computed only as it is read"]
pub struct Answer<'a> {
    pub(crate) session: &'a mut Session,
    sequence: SequenceId,
    parser: AnswerParser,
    pub(crate) ready: VecDeque<Piece>,
    /// Prompt tokens that are computed.
    pub(crate) prefilled: usize,
    usage: Usage,
    logprobs: Vec<Logprobs>,
    finish: Option<Finish>,
    pub(crate) over: bool,
    canceller: Canceller,
}

impl fmt::Debug for Answer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Answer")
            .field("usage", &self.usage)
            .field("finish", &self.finish)
            .finish_non_exhaustive()
    }
}

impl<'a> Answer<'a> {
    pub(crate) fn new(
        session: &'a mut Session,
        sequence: SequenceId,
        parser: AnswerParser,
        prompt_tokens: usize,
    ) -> Self {
        Self {
            session,
            sequence,
            parser,
            ready: VecDeque::new(),
            prefilled: 0,
            usage: Usage { prompt_tokens, ..Usage::default() },
            logprobs: Vec::new(),
            finish: None,
            over: false,
            canceller: Canceller(Arc::default()),
        }
    }

    /// Computes the rest of it, and gives that without its reasoning.
    pub fn text(&mut self) -> Result<String> {
        let mut text = String::new();
        for piece in self {
            if let Piece::Text(more) = piece? {
                text += &more;
            }
        }
        Ok(text)
    }

    /// For another thread, since a long prompt keeps this one waiting for the first piece.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Why it ended, once it has.
    pub fn finish(&self) -> Option<Finish> {
        self.finish
    }

    /// Tokens and times so far.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// One for each token so far, and last for a stop token that has ended it, if [`logprobs`](crate::Generation::logprobs) asked for them.
    pub fn logprobs(&self) -> &[Logprobs] {
        &self.logprobs
    }

    /// Runs one step: a chunk of the prompt, or a token and those that were guessed after it.
    pub(crate) fn advance(&mut self) -> Result<()> {
        if self.canceller.0.load(Ordering::Relaxed) {
            self.session.engine.cancel(self.sequence);
        }
        let (start, decoding) = (Instant::now(), self.prefilled == self.usage.prompt_tokens);
        let events = pollster::block_on(self.session.engine.step());
        *if decoding { &mut self.usage.decode_time } else { &mut self.usage.prefill_time } += start.elapsed();
        for (_, event) in events {
            let is_pick = matches!(event, Event::Token { .. } | Event::Finished(Finish::Stop));
            self.usage.decoded_tokens += usize::from(decoding && is_pick);
            match event {
                Event::Started { cached } => (self.usage.cached_tokens, self.prefilled) = (cached, cached),
                Event::Prefilled { done } => self.prefilled = done,
                Event::Drafted { checked, accepted } => {
                    self.usage.drafted_tokens += checked;
                    self.usage.accepted_tokens += accepted;
                }
                Event::Token { token, logprobs } => {
                    self.usage.answer_tokens += 1;
                    self.logprobs.extend(logprobs);
                    self.ready.extend(
                        self.parser
                            .push(token, &self.session.prompts.tokenizer)
                            .into_iter()
                            .filter_map(Piece::of),
                    );
                }
                Event::StopToken { logprobs } => self.logprobs.push(logprobs),
                Event::Finished(reason) => {
                    (self.finish, self.over) = (Some(reason), true);
                    self.ready.extend(self.parser.finish().into_iter().filter_map(Piece::of));
                }
                Event::Failed(error) => {
                    self.over = true;
                    return Err(Error(Box::new(error)));
                }
                Event::Logits { .. } => {}
            }
        }
        if self.parser.stopped_at().is_some() {
            (self.finish, self.over) = (Some(Finish::Stop), true);
        }
        Ok(())
    }
}

impl Iterator for Answer<'_> {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.over {
            if let Err(error) = self.advance() {
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }
}

impl Drop for Answer<'_> {
    fn drop(&mut self) {
        self.session.engine.cancel(self.sequence);
        while !self.session.engine.is_idle() {
            pollster::block_on(self.session.engine.step());
        }
    }
}
