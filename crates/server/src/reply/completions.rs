//! OpenAI's Completions, which `deepseek-recipe` lacks.

use minke_chat::Piece;
use minke_engine::Logprobs;
use minke_runtime::Usage;
use serde_json::{Map, Value, json};

use super::fragments::Fragments;
use super::{ReplyMetadata, Writer, final_chunks, token_text, usage_json};
use crate::error::ErrorFormat;
use crate::job::{StopReason, Update};

pub(super) struct Completions {
    metadata: ReplyMetadata,
    wants_usage: bool,
    choices: Vec<Choice>,
    fragments: Fragments,
    whole: Value,
}

/// The part of a choice that has not been sent yet.
#[derive(Clone, Default)]
struct Choice {
    text: String,
    /// Token ids with their logprobs. A prompt's first token has none.
    tokens: Vec<(u32, Option<Logprobs>)>,
    end: Option<StopReason>,
    /// Characters in the tokens that have been sent: the next token's `text_offset`.
    offset: usize,
}

impl Completions {
    pub fn new(metadata: ReplyMetadata, wants_usage: bool) -> Self {
        Self {
            choices: vec![Choice::default(); metadata.choices],
            fragments: Fragments::new(&metadata.id),
            metadata,
            wants_usage,
            whole: Value::Null,
        }
    }

    /// A completion object with the unsent part of some choices.
    fn take(&mut self, indices: std::ops::Range<usize>) -> Value {
        let choices: Vec<_> = indices.map(|index| self.take_choice(index)).collect();
        let ReplyMetadata { id, created, model, .. } = &self.metadata;
        json!({ "id": format!("cmpl-{id}"), "object": "text_completion", "created": created, "model": model, "choices": choices })
    }

    fn take_choice(&mut self, index: usize) -> Value {
        let Choice { text, tokens, end, offset } = &mut self.choices[index];
        let tokenizer = &self.metadata.tokenizer;
        let fragments = &mut self.fragments;
        let text_of = |id| token_text(&tokenizer.bytes(id));
        let tokens = std::mem::take(tokens);
        let logprobs = self.metadata.generation.logprobs.map(|_| {
            let arrays = ["tokens", "token_logprobs", "top_logprobs", "text_offset"]
                .map(|key| (key, fragments.add_array()));
            for (id, logprobs) in tokens {
                // The sampled token is always listed in `top_logprobs`.
                let top = |logprobs: &Logprobs| {
                    Map::from_iter(
                        logprobs
                            .top
                            .iter()
                            .chain([&logprobs.chosen])
                            .map(|&(id, logprob)| (text_of(id), logprob.into())),
                    )
                };
                let chosen = logprobs.as_ref().map(|logprobs| logprobs.chosen.1);
                let items =
                    [json!(text_of(id)), json!(chosen), json!(logprobs.as_ref().map(top)), json!(*offset)];
                for ((_, array), item) in arrays.iter().zip(&items) {
                    fragments.push(*array, item);
                }
                *offset += tokenizer.bytes(id).iter().filter(|&&byte| !(0x80..0xc0).contains(&byte)).count();
            }
            Value::from_iter(arrays.map(|(key, array)| (key, fragments.placeholder(array))))
        });
        let mut choice = json!({ "index": index, "text": std::mem::take(text), "logprobs": logprobs, "finish_reason": null });
        if let Some(end) = end.take() {
            choice["finish_reason"] =
                if matches!(end, StopReason::Length(_)) { "length" } else { "stop" }.into();
            choice["stop_detail"] = end.name().into();
        }
        choice
    }

    fn add(&mut self, choice: usize, text: &str, logprobs: Vec<Logprobs>) -> Vec<Value> {
        self.choices[choice].text += text;
        self.choices[choice].tokens.extend(logprobs.into_iter().map(|token| (token.chosen.0, Some(token))));
        Vec::from_iter(self.metadata.stream.then(|| self.take(choice..choice + 1)))
    }
}

impl Writer for Completions {
    fn start(&mut self, _: &Usage) -> Vec<Value> {
        Vec::new()
    }

    fn write(&mut self, update: Update) -> Vec<Value> {
        match update {
            Update::Prompt { choice, ids, logprobs } => {
                self.choices[choice].tokens.push((ids[0], None));
                self.add(choice, &self.metadata.tokenizer.text(&ids), logprobs)
            }
            Update::Piece { choice, piece: Piece::Text(text), logprobs } => self.add(choice, &text, logprobs),
            Update::Ended { choice, end, usage, is_last } => {
                self.choices[choice].end = Some(end);
                if !is_last {
                    return self.add(choice, "", Vec::new());
                }
                let choices =
                    if self.metadata.stream { choice..choice + 1 } else { 0..self.metadata.choices };
                let end = self.choices[choices.start].end.clone().expect("all choices have ended");
                let mut last = self.take(choices);
                self.metadata.add_extensions(&mut last, &end, &usage);
                if self.metadata.stream {
                    return final_chunks(last, &usage, self.wants_usage);
                }
                last["usage"] = usage_json(&usage);
                self.whole = last;
                Vec::new()
            }
            Update::Failed(error) => vec![error.body(ErrorFormat::OpenAi)],
            Update::Progress { .. } | Update::Piece { .. } | Update::Embedded { .. } => Vec::new(),
        }
    }

    fn idle(&mut self) -> Vec<Value> {
        vec![self.take(0..1)]
    }

    /// Only the first event of an update has logprobs.
    fn print(&mut self, event: &Value) -> String {
        let text = self.fragments.print(event);
        self.fragments.clear();
        text
    }

    fn whole(&mut self) -> String {
        self.fragments.print(&self.whole)
    }
}
