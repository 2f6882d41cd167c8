//! What passes between a request and the thread that has the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use minke_chat::Piece;
use minke_engine::{Finish, Logprobs, Request};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use crate::answer::Answer;
use crate::error::Error;
use crate::limits;

pub(crate) struct Job {
    /// For the log.
    pub route: &'static str,
    pub requests: Vec<Request>,
    /// One for each of their sequences, in order.
    pub answers: Vec<Answer>,
    /// It has no bound, so that a slow reader stalls nobody. The context bounds what goes in.
    pub updates: UnboundedSender<Update>,
    pub held_scores: HeldScores,
    pub places: Option<OwnedSemaphorePermit>,
    pub usage: Usage,
    pub arrival: Instant,
}

/// Counts the logprobs of a job's answers that are in memory. With 20 for each token, they take far more than its text.
#[derive(Clone, Default)]
pub(crate) struct HeldScores(Arc<AtomicUsize>);

impl HeldScores {
    /// Returns whether they are still within the limit.
    pub fn add(&self, scores: &Logprobs) -> bool {
        self.0.fetch_add(scores.top.len() + 1, Ordering::Relaxed) + scores.top.len() < limits::SCORES
    }

    /// For those of an update that has been sent, and will not be needed again.
    pub fn release(&self, update: &Update) {
        if let Update::Piece { scores, .. } = update {
            let count = scores.iter().map(|scores| scores.top.len() + 1).sum();
            // Stop tokens are not counted.
            self.0.update(Ordering::Relaxed, Ordering::Relaxed, |held| held.saturating_sub(count));
        }
    }
}

/// News of a job. The last is `Failed`, or `Ended` for every choice.
pub(crate) enum Update {
    /// It has left the queue, or done a chunk of its prompt.
    Progress {
        done: usize,
        usage: Usage,
    },
    /// The prompt of a choice that repeats it, with the scores of all tokens but the first if they are wanted.
    Prompt {
        choice: usize,
        ids: Vec<u32>,
        scores: Vec<Logprobs>,
    },
    /// With the scores of the tokens that made it, if they are wanted.
    Piece {
        choice: usize,
        piece: Piece,
        scores: Vec<Logprobs>,
    },
    Ended {
        choice: usize,
        end: End,
        usage: Usage,
        is_last: bool,
    },
    Failed(Error),
}

/// Why an answer ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Stop,
    StopString(String),
    Calls,
    /// What APIs call `length`, with its cause.
    Cut(&'static str),
}

impl End {
    pub const CONTEXT_FULL: &str = "context_full";
    pub const BROKEN: Self = Self::Cut("broken_call");

    pub fn of(finish: Finish) -> Self {
        match finish {
            Finish::MaxTokens => Self::Cut("max_tokens"),
            Finish::ContextFull => Self::Cut(Self::CONTEXT_FULL),
            Finish::Repetition => Self::Cut("repetition"),
            Finish::Cancelled => Self::Cut("cancelled"),
            _ => Self::Stop,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::StopString(_) => "stop_string",
            Self::Calls => "tool_calls",
            Self::Cut(cause) => cause,
        }
    }
}

/// What a job has taken so far, over all its choices.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub prompt: usize,
    pub cached: usize,
    pub answer: usize,
    pub reasoning: usize,
    /// Tokens that were picked after each choice's first, stop tokens included.
    pub decoded: usize,
    /// Guesses that were checked, and those that were right.
    pub drafted: usize,
    pub accepted: usize,
    pub queue_time: Duration,
    pub prefill_time: Duration,
    pub decode_time: Duration,
}

impl Usage {
    /// Tokens a second, in the prompt and in the answer.
    pub fn speeds(&self) -> [f64; 2] {
        [(self.prompt - self.cached, self.prefill_time), (self.decoded, self.decode_time)]
            .map(|(tokens, time)| if time.is_zero() { 0.0 } else { tokens as f64 / time.as_secs_f64() })
    }

    /// Under llama.cpp's names, which clients know.
    pub fn timings(&self) -> Value {
        let (ms, [prefill, decode]) = (|time: Duration| time.as_micros() as f64 / 1e3, self.speeds());
        json!({
            "queue_ms": ms(self.queue_time),
            "cache_n": self.cached,
            "prompt_n": self.prompt - self.cached,
            "prompt_ms": ms(self.prefill_time),
            "prompt_per_second": prefill,
            "predicted_n": self.answer,
            "predicted_ms": ms(self.decode_time),
            "predicted_per_second": decode,
            "draft_n": self.drafted,
            "draft_n_accepted": self.accepted,
        })
    }
}
