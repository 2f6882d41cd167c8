use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use minke_chat::Turn;
use minke_engine::{Generation, Logprobs};

use super::{Call, Message, Piece, Prompt, Session};
use crate::{Error, Event, Finish, RequestId, Result, Usage};

/// Answers that are computed together, by continuous batching. Each is the same as it would be alone.
///
/// It is an iterator over their updates, each with the index that [`submit`](Self::submit) gave. Prompts may be added at any
/// time. Dropping it cancels what is left, and keeps what is computed in the prefix cache.
#[must_use = "a batch is computed only as it is read"]
pub struct Batch<'a> {
    session: &'a mut Session,
    /// In the order of their ids.
    entries: Vec<Entry>,
    ready: VecDeque<(usize, Update)>,
    /// The requests that other threads have cancelled.
    cancelled: Arc<Mutex<Vec<RequestId>>>,
}

/// Ends an answer from any thread.
#[derive(Clone, Debug)]
pub struct Canceller {
    id: RequestId,
    cancelled: Arc<Mutex<Vec<RequestId>>>,
}

impl Canceller {
    /// The answer ends after the step that is running, as [`Finish::Cancelled`]. One that has ended is left as it is.
    pub fn cancel(&self) {
        self.cancelled.lock().unwrap_or_else(PoisonError::into_inner).push(self.id);
    }
}

struct Entry {
    id: RequestId,
    reply: Reply,
    /// The tool call that is being written.
    call: Call,
    error: Option<Error>,
}

/// What happened to one answer of a [`Batch`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Update {
    /// The answer has a further piece.
    Piece(Piece),
    /// The answer has ended.
    Finished(Finish),
    /// The answer has failed. The others may go on.
    Failed(Error),
}

/// All of an answer so far.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reply {
    /// What the model thought first.
    pub reasoning: String,
    /// What the model said.
    pub text: String,
    /// The tools that it called, in order.
    pub calls: Vec<Call>,
    /// Why the answer ended, once it has.
    pub finish: Option<Finish>,
    /// The tokens and the time that it has taken.
    pub usage: Usage,
    /// One for each token, and last for a stop token that has ended the answer, if [`Generation::logprobs`] asked for them.
    pub logprobs: Vec<Logprobs>,
}

impl Reply {
    /// The answer as a turn of the conversation, with its reasoning and calls.
    pub fn message(&self) -> Message {
        let call = |call: &Call| minke_chat::Call {
            id: None,
            name: call.name.clone(),
            arguments: call.arguments.clone(),
        };
        Message(minke_chat::Message::Assistant(Turn {
            reasoning: self.reasoning.clone(),
            text: self.text.clone(),
            calls: self.calls.iter().map(call).collect(),
        }))
    }
}

impl<'a> Batch<'a> {
    pub(super) fn new(session: &'a mut Session) -> Self {
        Self { session, entries: Vec::new(), ready: VecDeque::new(), cancelled: Arc::default() }
    }

    /// The session, for making further prompts.
    pub fn session(&self) -> &Session {
        self.session
    }

    /// Queues a prompt, and returns its index in the batch. Answers start in this order.
    pub fn submit(&mut self, Prompt(mut request): Prompt, generation: Generation) -> Result<usize> {
        request.generation = generation;
        let id = self.session.runtime.submit(request)?;
        let reply = Reply { usage: self.session.runtime.usage(id).unwrap_or_default(), ..Reply::default() };
        self.entries.push(Entry { id, reply, call: Call::default(), error: None });
        Ok(self.entries.len() - 1)
    }

    /// A handle that ends an answer, from this thread or another. Panics unless `submit` has given the index.
    pub fn canceller(&self, index: usize) -> Canceller {
        Canceller { id: self.entries[index].id, cancelled: self.cancelled.clone() }
    }

    /// An answer as far as it is computed. Panics unless `submit` has given the index.
    pub fn reply(&self, index: usize) -> &Reply {
        &self.entries[index].reply
    }

    /// Takes an answer as far as it is computed out of the batch, so that a long-lived batch does not keep them all. Panics
    /// unless `submit` has given the index.
    pub fn take_reply(&mut self, index: usize) -> Reply {
        std::mem::take(&mut self.entries[index].reply)
    }

    /// Computes the rest of all answers, and gives them in the order of their prompts.
    pub fn replies(mut self) -> Vec<Result<Reply>> {
        while self.next().is_some() {}
        let outcome = |entry: Entry| entry.error.map_or(Ok(entry.reply), Err);
        self.entries.drain(..).map(outcome).collect()
    }

    fn step(&mut self) {
        let runtime = &mut self.session.runtime;
        for id in self.cancelled.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
            runtime.cancel(id);
        }
        for (id, event) in pollster::block_on(runtime.step()) {
            // A batch that was leaked in place of dropped may have left requests behind.
            let Ok(index) = self.entries.binary_search_by_key(&id, |entry| entry.id) else { continue };
            let entry = &mut self.entries[index];
            entry.reply.usage = runtime.usage(id).unwrap_or(entry.reply.usage);
            self.ready.extend(entry.record(event).map(|update| (index, update)));
        }
    }
}

impl Entry {
    fn record(&mut self, event: Event) -> Option<Update> {
        match event {
            Event::Piece { piece, .. } => self.record_piece(piece).map(Update::Piece),
            Event::Logprobs { logprobs, .. } => {
                self.reply.logprobs.push(logprobs);
                None
            }
            Event::Finished { finish, usage, .. } => {
                self.reply.finish = Some(finish);
                self.reply.usage = usage;
                Some(Update::Finished(finish))
            }
            Event::Failed { error, usage } => {
                self.reply.usage = usage;
                self.error = Some(error.clone());
                Some(Update::Failed(error))
            }
            Event::Progress { .. } | Event::Prompt { .. } | Event::Token { .. } | Event::Embedded { .. } => {
                None
            }
        }
    }

    /// A tool call becomes a piece only once it is whole.
    fn record_piece(&mut self, piece: minke_chat::Piece) -> Option<Piece> {
        match piece {
            minke_chat::Piece::Reasoning(text) => {
                self.reply.reasoning += &text;
                (!text.is_empty()).then_some(Piece::Reasoning(text))
            }
            minke_chat::Piece::Text(text) => {
                self.reply.text += &text;
                (!text.is_empty()).then_some(Piece::Text(text))
            }
            minke_chat::Piece::Call(name) => {
                self.call = Call { name, arguments: String::new() };
                None
            }
            minke_chat::Piece::Arguments(text) => {
                self.call.arguments += &text;
                None
            }
            minke_chat::Piece::CallEnd => {
                self.reply.calls.push(self.call.clone());
                Some(Piece::Call(std::mem::take(&mut self.call)))
            }
        }
    }
}

impl Iterator for Batch<'_> {
    type Item = (usize, Update);

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.session.runtime.is_idle() {
            self.step();
        }
        self.ready.pop_front()
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        pollster::block_on(self.session.runtime.cancel_all());
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Batch").field("answers", &self.entries.len()).finish_non_exhaustive()
    }
}
