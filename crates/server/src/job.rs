//! What passes between a request and the thread that has the runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use minke_chat::Piece;
use minke_engine::Logprobs;
use minke_runtime::{Finish, Usage};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedSender;

use crate::error::Error;
use crate::limits;

/// The server's side of a request that the runtime has.
pub(crate) struct Job {
    /// For the log.
    pub route: &'static str,
    /// It has no bound, so that a slow reader stalls nobody. The context bounds what goes in.
    pub updates: UnboundedSender<Update>,
    pub held_scores: HeldScores,
    /// Its sequences' room in the queue.
    pub places: Option<OwnedSemaphorePermit>,
    pub usage: Usage,
    /// Each choice's tokens, if answers are logged.
    pub logged_answers: Vec<Vec<u32>>,
}

impl Job {
    /// The client may have gone, which the worker notices before the next step.
    pub fn send(&self, update: Update) {
        let _ = self.updates.send(update);
    }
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

    pub fn of(finish: Finish, stop_string: Option<String>) -> Self {
        match finish {
            Finish::MaxTokens => Self::Cut("max_tokens"),
            Finish::ContextFull => Self::Cut(Self::CONTEXT_FULL),
            Finish::Repetition => Self::Cut("repetition"),
            Finish::Cancelled => Self::Cut("cancelled"),
            Finish::BrokenCall => Self::Cut("broken_call"),
            Finish::ToolCalls => Self::Calls,
            _ => stop_string.map_or(Self::Stop, Self::StopString),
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

/// Tokens a second, in prefill and in decode.
pub(crate) fn speeds(usage: &Usage) -> [f64; 2] {
    [
        (usage.prompt_tokens - usage.cached_tokens, usage.prefill_time),
        (usage.decoded_tokens, usage.decode_time),
    ]
    .map(|(tokens, time)| if time.is_zero() { 0.0 } else { tokens as f64 / time.as_secs_f64() })
}

/// The `timings` of llama.cpp's server, which clients know.
pub(crate) fn timings(usage: &Usage) -> Value {
    let ms = |time: Duration| time.as_micros() as f64 / 1e3;
    let [prefill, decode] = speeds(usage);
    json!({
        "queue_ms": ms(usage.queue_time),
        "cache_n": usage.cached_tokens,
        "prompt_n": usage.prompt_tokens - usage.cached_tokens,
        "prompt_ms": ms(usage.prefill_time),
        "prompt_per_second": prefill,
        "predicted_n": usage.answer_tokens,
        "predicted_ms": ms(usage.decode_time),
        "predicted_per_second": decode,
        "draft_n": usage.drafted_tokens,
        "draft_n_accepted": usage.accepted_tokens,
    })
}
