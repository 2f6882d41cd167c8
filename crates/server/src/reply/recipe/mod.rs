//! The adapter to `deepseek-recipe`'s chunk generators, which write each API's events. Each API has a file.
//!
//! The generators expect the cached tokens to be known at the start, write only one choice, and have no keep-alive or error
//! event. The adapters make up for that.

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
use minke_runtime::Usage;
use serde_json::Value;

pub(super) use self::chat::Chat;
pub(super) use self::messages::Messages;
pub(super) use self::responses::Responses;
pub(crate) use self::responses::{ResponsesOptions, apply_patch};
use super::{ReplyMetadata, token_text};
use crate::job::{StopReason, Update};

/// The minimal request from which `deepseek-recipe` builds a generator.
fn request(metadata: &ReplyMetadata) -> ConversationRequest {
    let mut request = ConversationRequest::new(Default::default(), ModelVersion::DeepseekV4Pro);
    request.conversation.thinking_mode = metadata.opens_reasoning;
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

/// An update as a generator's input. `None` if generators have no such input.
fn chunk(update: &Update, metadata: &ReplyMetadata) -> Option<OutputChunk> {
    match update {
        Update::Piece { piece, logprobs, .. } => {
            let logprobs = (!logprobs.is_empty())
                .then(|| Arc::from_iter(logprobs.iter().map(|token| logprob(token, metadata))));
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
                StopReason::Stop => (FinishReason::Stop, None),
                StopReason::StopString(string) => (FinishReason::StopSequence, Some(string.clone())),
                StopReason::ToolCalls => (FinishReason::ToolCalls, None),
                StopReason::Length(_) => (FinishReason::Length, None),
            };
            Some(OutputChunk::Finish { finish_reason, stop_sequence, completion_usage: counts(usage).1 })
        }
        Update::Progress { .. } | Update::Prompt { .. } | Update::Failed(_) | Update::Embedded { .. } => None,
    }
}

fn logprob(logprobs: &Logprobs, metadata: &ReplyMetadata) -> TokenLogprob {
    let top = |&(id, logprob): &(u32, f32)| {
        let bytes = metadata.tokenizer.bytes(id);
        TopLogprob { token: token_text(&bytes), logprob, bytes }
    };
    let TopLogprob { token, logprob, bytes } = top(&logprobs.chosen);
    TokenLogprob { token, logprob, bytes, top_logprobs: logprobs.top.iter().map(top).collect() }
}
