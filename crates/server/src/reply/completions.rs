//! OpenAI's Completions, which `deepseek-recipe` lacks.

use minke_chat::Piece;
use minke_engine::Logprobs;
use serde_json::{Map, Value, json};

use super::{Head, Writer, closing, spelling, usage_json};
use crate::error::Maker;
use crate::job::{End, Update, Usage};

pub(super) struct Completions {
    head: Head,
    wants_usage: bool,
    choices: Vec<Choice>,
    whole: Value,
}

/// What a choice has that has not been sent.
#[derive(Clone, Default)]
struct Choice {
    text: String,
    /// A prompt's first token has no score.
    tokens: Vec<(u32, Option<Logprobs>)>,
    finish: Option<&'static str>,
    /// Characters in the tokens that have been.
    offset: usize,
}

impl Completions {
    pub fn new(head: Head, wants_usage: bool) -> Self {
        Self { choices: vec![Choice::default(); head.choices], head, wants_usage, whole: Value::Null }
    }

    fn take(&mut self, indices: std::ops::Range<usize>) -> Value {
        let choices: Vec<_> = indices.map(|index| self.take_choice(index)).collect();
        let Head { id, created, model, .. } = &self.head;
        json!({ "id": format!("cmpl-{id}"), "object": "text_completion", "created": created, "model": model, "choices": choices })
    }

    fn take_choice(&mut self, index: usize) -> Value {
        let Choice { text, tokens, finish, offset } = &mut self.choices[index];
        let (tokens, spelled) = (std::mem::take(tokens), |id| spelling(&self.head.tokenizer.bytes(id)));
        let logprobs = self.head.generation.logprobs.map(|_| {
            let start = |&(id, _): &(u32, _)| {
                let length = self.head.tokenizer.bytes(id).iter().filter(|&&byte| !(0x80..0xc0).contains(&byte)).count();
                std::mem::replace(offset, *offset + length)
            };
            // The token that was picked is always among the candidates.
            let top = |own: &Logprobs| Map::from_iter(own.top.iter().chain([&own.chosen]).map(|&(id, score)| (spelled(id), score.into())));
            json!({
                "tokens": Vec::from_iter(tokens.iter().map(|&(id, _)| spelled(id))),
                "token_logprobs": Vec::from_iter(tokens.iter().map(|(_, own)| own.as_ref().map(|own| own.chosen.1))),
                "top_logprobs": Vec::from_iter(tokens.iter().map(|(_, own)| own.as_ref().map(top))),
                "text_offset": Vec::from_iter(tokens.iter().map(start)),
            })
        });
        json!({ "index": index, "text": std::mem::take(text), "logprobs": logprobs, "finish_reason": finish.take() })
    }

    fn add(&mut self, choice: usize, text: &str, scores: Vec<Logprobs>) -> Vec<Value> {
        self.choices[choice].text += text;
        self.choices[choice].tokens.extend(scores.into_iter().map(|own| (own.chosen.0, Some(own))));
        Vec::from_iter(self.head.stream.then(|| self.take(choice..choice + 1)))
    }
}

impl Writer for Completions {
    fn start(&mut self, _: &Usage) -> Vec<Value> {
        Vec::new()
    }

    fn write(&mut self, update: Update) -> Vec<Value> {
        match update {
            Update::Prompt { choice, ids, scores } => {
                self.choices[choice].tokens.push((ids[0], None));
                self.add(choice, &self.head.tokenizer.text(&ids), scores)
            }
            Update::Piece { choice, piece: Piece::Text(text), scores } => self.add(choice, &text, scores),
            Update::Ended { choice, end, usage, is_last } => {
                self.choices[choice].finish =
                    Some(if matches!(end, End::Cut(_)) { "length" } else { "stop" });
                if !is_last {
                    return self.add(choice, "", Vec::new());
                }
                let mut last =
                    self.take(if self.head.stream { choice..choice + 1 } else { 0..self.head.choices });
                self.head.sign(&mut last, &end, &usage);
                if self.head.stream {
                    return closing(last, &usage, self.wants_usage);
                }
                last["usage"] = usage_json(&usage);
                self.whole = last;
                Vec::new()
            }
            Update::Failed(error) => vec![error.body(Maker::OpenAi)],
            Update::Progress { .. } | Update::Piece { .. } => Vec::new(),
        }
    }

    fn idle(&mut self) -> Vec<Value> {
        vec![self.take(0..1)]
    }

    fn whole(&mut self) -> String {
        self.whole.to_string()
    }
}
