//! OpenAI's Completions, which `deepseek-recipe` lacks.

use minke_chat::Piece;
use minke_engine::Logprobs;
use serde_json::{Map, Value, json};

use super::inserts::Inserts;
use super::{Head, Writer, closing, spelling, usage_json};
use crate::error::Maker;
use crate::job::{End, Update};
use minke_runtime::Usage;

pub(super) struct Completions {
    head: Head,
    wants_usage: bool,
    choices: Vec<Choice>,
    inserts: Inserts,
    whole: Value,
}

/// What a choice has that has not been sent.
#[derive(Clone, Default)]
struct Choice {
    text: String,
    /// A prompt's first token has no score.
    tokens: Vec<(u32, Option<Logprobs>)>,
    end: Option<End>,
    /// Characters in the tokens that have been.
    offset: usize,
}

impl Completions {
    pub fn new(head: Head, wants_usage: bool) -> Self {
        Self {
            choices: vec![Choice::default(); head.choices],
            inserts: Inserts::new(&head.id),
            head,
            wants_usage,
            whole: Value::Null,
        }
    }

    fn take(&mut self, indices: std::ops::Range<usize>) -> Value {
        let choices: Vec<_> = indices.map(|index| self.take_choice(index)).collect();
        let Head { id, created, model, .. } = &self.head;
        json!({ "id": format!("cmpl-{id}"), "object": "text_completion", "created": created, "model": model, "choices": choices })
    }

    fn take_choice(&mut self, index: usize) -> Value {
        let Choice { text, tokens, end, offset } = &mut self.choices[index];
        let (tokenizer, inserts) = (&self.head.tokenizer, &mut self.inserts);
        let spelled = |id| spelling(&tokenizer.bytes(id));
        let tokens = std::mem::take(tokens);
        let logprobs = self.head.generation.logprobs.map(|_| {
            let arrays = ["tokens", "token_logprobs", "top_logprobs", "text_offset"]
                .map(|key| (key, inserts.add_array()));
            for (id, scores) in tokens {
                // The token that was picked is always among the candidates.
                let top = |scores: &Logprobs| {
                    Map::from_iter(
                        scores
                            .top
                            .iter()
                            .chain([&scores.chosen])
                            .map(|&(id, score)| (spelled(id), score.into())),
                    )
                };
                let chosen = scores.as_ref().map(|scores| scores.chosen.1);
                let items =
                    [json!(spelled(id)), json!(chosen), json!(scores.as_ref().map(top)), json!(*offset)];
                for ((_, array), item) in arrays.iter().zip(&items) {
                    inserts.push(*array, item);
                }
                *offset += tokenizer.bytes(id).iter().filter(|&&byte| !(0x80..0xc0).contains(&byte)).count();
            }
            Value::from_iter(arrays.map(|(key, array)| (key, inserts.stand_in(array))))
        });
        let mut choice = json!({ "index": index, "text": std::mem::take(text), "logprobs": logprobs, "finish_reason": null });
        if let Some(end) = end.take() {
            choice["finish_reason"] = if matches!(end, End::Cut(_)) { "length" } else { "stop" }.into();
            choice["stop_detail"] = end.name().into();
        }
        choice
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
                self.choices[choice].end = Some(end);
                if !is_last {
                    return self.add(choice, "", Vec::new());
                }
                let choices = if self.head.stream { choice..choice + 1 } else { 0..self.head.choices };
                let end = self.choices[choices.start].end.clone().expect("all choices have ended");
                let mut last = self.take(choices);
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

    /// Only the first event of an update has logprobs.
    fn print(&mut self, event: &Value) -> String {
        let text = self.inserts.print(event);
        self.inserts.clear();
        text
    }

    fn whole(&mut self) -> String {
        self.inserts.print(&self.whole)
    }
}
