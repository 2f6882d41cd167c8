//! Replies of OpenAI's Chat Completions.

use deepseek_recipe::openai::chat_completion::request::ChatCompletionRequest;
use deepseek_recipe::openai::chat_completion::response::{
    ChatCompletionChunkGenerator, ChatCompletionResponse,
};
use deepseek_recipe::request::ProtocolRequest;
use deepseek_recipe::response::{Accumulate, ProtocolResponse};
use deepseek_recipe::stream::OutputChunk;
use minke_runtime::Usage;
use serde_json::{Value, json};

use super::{chunk, generate, json, request, start};
use crate::error::ErrorFormat;
use crate::job::{StopReason, Update};
use crate::reply::fragments::{FragmentId, Fragments};
use crate::reply::{ReplyMetadata, Writer, final_chunks, usage_json};

pub(in crate::reply) struct Chat {
    metadata: ReplyMetadata,
    /// One generator for each choice.
    generators: Vec<ChatCompletionChunkGenerator>,
    whole: ChatCompletionResponse,
    /// Each choice's logprobs, for its content and for its reasoning. Only a reply that is not streamed collects them.
    logprobs: Vec<[Option<FragmentId>; 2]>,
    fragments: Fragments,
    ends: Vec<Option<StopReason>>,
    usage: Usage,
    wants_usage: bool,
    wants_progress: bool,
}

impl Chat {
    pub fn new(metadata: ReplyMetadata, wants_usage: bool, wants_progress: bool) -> Self {
        let id = format!("chatcmpl-{}", metadata.id);
        let generator = |_| {
            ChatCompletionRequest::chunk_generator(&request(&metadata), id.clone(), metadata.model.clone())
        };
        let generators = (0..metadata.choices).map(generator).collect();
        let whole = ChatCompletionResponse::new(id, metadata.model.clone(), metadata.created, 0, 0);
        Self {
            generators,
            whole,
            logprobs: vec![[None; 2]; metadata.choices],
            fragments: Fragments::new(&metadata.id),
            ends: vec![None; metadata.choices],
            usage: Usage::default(),
            wants_usage,
            wants_progress,
            metadata,
        }
    }

    fn emit(&mut self, choice: usize, chunk: OutputChunk) -> Vec<Value> {
        let mut events = Vec::new();
        for mut chunk in generate(&mut self.generators[choice], chunk) {
            for chunk_choice in &mut chunk.choices {
                chunk_choice.index = choice as u32;
            }
            chunk.created = self.metadata.created;
            chunk.usage = None;
            if self.metadata.stream {
                events.push(with_required_keys(json(&chunk)));
                continue;
            }
            for logprobs in chunk.choices.iter_mut().filter_map(|choice| choice.logprobs.take()) {
                for (array, tokens) in
                    self.logprobs[choice].iter_mut().zip([logprobs.content, logprobs.reasoning_content])
                {
                    for token in tokens.into_iter().flatten() {
                        let array = *array.get_or_insert_with(|| self.fragments.add_array());
                        self.fragments.push(array, &json(&token));
                    }
                }
            }
            self.whole.accumulate(chunk);
        }
        events
    }

    fn empty(&self) -> Value {
        let ChatCompletionResponse { id, created, model, .. } = &self.whole;
        let choices = json!([{ "index": 0, "delta": {}, "finish_reason": null }]);
        json!({ "id": id, "object": "chat.completion.chunk", "created": created, "model": model, "choices": choices })
    }
}

impl Writer for Chat {
    fn start(&mut self, usage: &Usage) -> Vec<Value> {
        (0..self.metadata.choices).flat_map(|choice| self.emit(choice, start(usage))).collect()
    }

    fn write(&mut self, update: Update) -> Vec<Value> {
        match (chunk(&update, &self.metadata), update) {
            (Some(chunk), Update::Ended { choice, end, usage, is_last }) => {
                let mut last = self.emit(choice, chunk).pop();
                if let Some(last) = &mut last {
                    last["choices"][0]["stop_detail"] = end.name().into();
                    if is_last {
                        self.metadata.add_extensions(last, &end, &usage);
                    }
                }
                self.ends[choice] = Some(end);
                self.usage = usage;
                last.map_or(Vec::new(), |last| final_chunks(last, &usage, is_last && self.wants_usage))
            }
            (Some(chunk), Update::Piece { choice, .. }) => self.emit(choice, chunk),
            (_, Update::Progress { done, usage }) if self.wants_progress => {
                let mut event = self.empty();
                let time = usage.prefill_time.as_millis() as u64;
                event["prompt_progress"] = json!({ "total": usage.prompt_tokens, "cache": usage.cached_tokens, "processed": done, "time_ms": time });
                vec![event]
            }
            (_, Update::Failed(error)) => vec![error.body(ErrorFormat::OpenAi)],
            _ => Vec::new(),
        }
    }

    fn idle(&mut self) -> Vec<Value> {
        vec![self.empty()]
    }

    fn whole(&mut self) -> String {
        let mut whole = json(&self.whole);
        for choice in whole["choices"].as_array_mut().into_iter().flatten() {
            let index = choice["index"].as_u64().unwrap_or_default() as usize;
            choice["stop_detail"] = self.ends[index].as_ref().map(StopReason::name).into();
            for (key, array) in ["content", "reasoning_content"].into_iter().zip(self.logprobs[index]) {
                if let Some(array) = array {
                    choice["logprobs"][key] = self.fragments.placeholder(array);
                }
            }
        }
        whole["usage"] = usage_json(&self.usage);
        if let Some(first) = &self.ends[0] {
            self.metadata.add_extensions(&mut whole, first, &self.usage);
        }
        self.fragments.print(&with_required_keys(whole))
    }
}

/// A reply or a chunk, with the keys that OpenAI's schema requires even when they are null.
fn with_required_keys(mut reply: Value) -> Value {
    for choice in reply["choices"].as_array_mut().into_iter().flatten() {
        for (object, key) in [("message", "refusal"), ("logprobs", "refusal"), ("logprobs", "content")] {
            if let Some(Value::Object(object)) = choice.get_mut(object) {
                object.entry(key).or_insert(Value::Null);
            }
        }
    }
    reply
}
