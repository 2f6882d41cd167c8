//! The adapter to `deepseek-recipe`'s writers of events, a file for each API.
//!
//! They know the cache hits from the start, write one choice, and have no event for waiting or failing. Those are added.

mod chat;
mod messages;
mod responses;

use std::sync::Arc;

use deepseek_recipe::request::{ConversationRequest, ModelVersion};
use deepseek_recipe::stream::{
    ChunkGenerator, CompletionUsage, FinishReason, OutputChunk, PromptUsage, TokenLogprob, TopLogprob,
};
use futures_util::FutureExt;
use minke_chat::Piece;
use minke_engine::Logprobs;
use serde_json::Value;

pub(super) use self::chat::Chat;
pub(super) use self::messages::Messages;
pub(super) use self::responses::Responses;
pub(crate) use self::responses::{Offer, apply_patch};
use super::{Head, spelling};
use crate::job::{End, Update};
use minke_runtime::Usage;

/// What a writer is made from.
fn request(head: &Head) -> ConversationRequest {
    let mut request = ConversationRequest::new(Default::default(), ModelVersion::DeepseekV4Pro);
    request.conversation.thinking_mode = head.opens_reasoning;
    request
}

fn generate<G: ChunkGenerator>(generator: &mut G, chunk: OutputChunk) -> Vec<G::Chunk> {
    generator.generate(chunk).now_or_never().expect("a generator waits for nothing")
}

fn json(value: &impl serde::Serialize) -> Value {
    serde_json::to_value(value).expect("its keys are strings")
}

fn start(usage: &Usage) -> OutputChunk {
    OutputChunk::Start { system_fingerprint: None, prompt_usage: counts(usage).0 }
}

fn counts(usage: &Usage) -> (PromptUsage, CompletionUsage) {
    (
        PromptUsage { prompt_tokens: usage.prompt_tokens, prompt_cache_hit_tokens: usage.cached_tokens },
        CompletionUsage {
            completion_tokens: usage.answer_tokens,
            reasoning_tokens: Some(usage.reasoning_tokens),
        },
    )
}

/// For the updates that a generator knows.
fn chunk(update: &Update, head: &Head) -> Option<OutputChunk> {
    match update {
        Update::Piece { piece, scores, .. } => {
            let logprobs =
                (!scores.is_empty()).then(|| Arc::from_iter(scores.iter().map(|own| logprob(own, head))));
            match piece.clone() {
                Piece::Reasoning(content) => Some(OutputChunk::Reasoning { content, logprobs }),
                Piece::Text(content) => Some(OutputChunk::Content { content, logprobs }),
                Piece::Call(tool_name) => Some(OutputChunk::ToolCallNamed { tool_name }),
                Piece::Arguments(arguments) => Some(OutputChunk::ToolCallArgumentsDelta { arguments }),
                Piece::CallEnd => None,
            }
        }
        Update::Ended { end, usage, .. } => {
            let (finish_reason, stop_sequence) = match end {
                End::Stop => (FinishReason::Stop, None),
                End::StopString(string) => (FinishReason::StopSequence, Some(string.clone())),
                End::Calls => (FinishReason::ToolCalls, None),
                End::Cut(_) => (FinishReason::Length, None),
            };
            Some(OutputChunk::Finish { finish_reason, stop_sequence, completion_usage: counts(usage).1 })
        }
        Update::Progress { .. } | Update::Prompt { .. } | Update::Failed(_) => None,
    }
}

fn logprob(scores: &Logprobs, head: &Head) -> TokenLogprob {
    let top = |&(id, logprob): &(u32, f32)| {
        let bytes = head.tokenizer.bytes(id);
        TopLogprob { token: spelling(&bytes), logprob, bytes }
    };
    let TopLogprob { token, logprob, bytes } = top(&scores.chosen);
    TokenLogprob { token, logprob, bytes, top_logprobs: scores.top.iter().map(top).collect() }
}
