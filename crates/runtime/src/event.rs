//! What a request gives back.

use std::time::Duration;

use minke_chat::Piece;
use minke_engine::Logprobs;

use crate::Error;

/// What happened to a request. Its last event is `Failed`, `Embedded`, or the `Finished` of its last choice. A request for
/// embeddings is `Finished` only if it is cancelled.
///
/// `choice` counts the request's answers: those of its first prompt, then those of the next.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Event {
    /// A prompt has left the queue, or has had a chunk prefilled. The KV cache now has `computed` of its tokens.
    Progress { computed: usize, usage: Usage },
    /// The prompt of a request that echoes it, before its answer. `logprobs` are for all its tokens but the first, if wanted.
    Prompt { choice: usize, ids: Vec<u32>, logprobs: Vec<Logprobs> },
    /// A token has been sampled. The pieces that it completes follow.
    Token { choice: usize, id: u32 },
    /// The logprobs of a token that has been sampled, a stop token included, if they are wanted.
    Logprobs { choice: usize, logprobs: Logprobs },
    /// Some reasoning, text or tool call. `logprobs` repeats those of the tokens that made it.
    Piece { choice: usize, piece: Piece, logprobs: Vec<Logprobs> },
    /// An answer has ended, at `stop_string` if there is one. `usage` covers the whole request so far.
    Finished { choice: usize, finish: Finish, stop_string: Option<String>, usage: Usage, is_last: bool },
    /// A request for embeddings has ended, with a vector for each of its inputs, in their order.
    Embedded { vectors: Vec<Vec<f32>>, usage: Usage },
    /// The request has failed, with all its answers.
    Failed { error: Error, usage: Usage },
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model sampled a stop token, or the text reached a stop string. Neither is part of the answer.
    Stop,
    /// The answer has as many tokens as were asked for.
    MaxTokens,
    /// Prompt and answer fill the context.
    ContextFull,
    /// The answer kept repeating itself.
    Repetition,
    /// The caller cancelled it.
    Cancelled,
    /// The model has called tools, and waits for their results.
    ToolCalls,
    /// The model wrote a tool call that is malformed or unfinished.
    BrokenCall,
}

impl From<minke_engine::Finish> for Finish {
    fn from(finish: minke_engine::Finish) -> Self {
        match finish {
            minke_engine::Finish::Stop => Self::Stop,
            minke_engine::Finish::MaxTokens => Self::MaxTokens,
            minke_engine::Finish::ContextFull => Self::ContextFull,
            minke_engine::Finish::Repetition => Self::Repetition,
            minke_engine::Finish::Cancelled => Self::Cancelled,
        }
    }
}

/// The tokens and the time that a request has taken so far, over all its answers.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens in the prompt.
    pub prompt_tokens: usize,
    /// Prompt tokens that the prefix cache already had.
    pub cached_tokens: usize,
    /// Tokens in the answer, reasoning included.
    pub answer_tokens: usize,
    /// Tokens of the answer that are reasoning.
    pub reasoning_tokens: usize,
    /// Time before the request's first step.
    pub queue_time: Duration,
    /// Time in the steps that computed the prompt, the last of which also gives the first token.
    pub prefill_time: Duration,
    /// Tokens that were sampled after the first, a stop token included.
    pub decoded_tokens: usize,
    /// Time in the steps after the first token.
    pub decode_time: Duration,
    /// Draft tokens that speculative decoding verified.
    pub drafted_tokens: usize,
    /// Draft tokens that the model accepted.
    pub accepted_tokens: usize,
}
