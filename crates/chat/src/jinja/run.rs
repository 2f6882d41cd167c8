//! Runs a template on some messages.

use minijinja::Value;
use minke_tokenizer::Tokenizer;
use serde_json::{Map, Value as Json};

use super::environment::Program;
use super::messages::{Entry, spelled_calls};
use super::probe::Capabilities;
use super::sentinels::{Rendered, as_text};
use crate::{Error, Result};

/// The variables that come from the conversation, and so cannot be among the template's keyword arguments.
const RESERVED: [&str; 3] = ["messages", "tools", "add_generation_prompt"];

/// A template, with all its variables but the messages and tools. One prompt takes several runs, which thus see the same time.
pub(super) struct Runner<'a> {
    pub program: &'a Program,
    pub capabilities: &'a Capabilities,
    pub tokenizer: &'a Tokenizer,
    pub variables: Vec<(String, Value)>,
}

impl Runner<'_> {
    /// Adds variables, which replace those of the same names.
    pub fn with(mut self, kwargs: &Map<String, Json>) -> Result<Self> {
        self.variables.extend(keyword_arguments(kwargs, self.tokenizer)?);
        Ok(self)
    }

    /// Renders messages. The text still has its sentinels.
    pub fn run_with_sentinels(
        &self,
        entries: &[Entry],
        tools: &[Json],
        add_generation_prompt: bool,
    ) -> Result<String> {
        let messages = Value::from_iter(entries.iter().map(|entry| self.message(entry)));
        let tools = (!tools.is_empty())
            .then(|| Value::from_iter(tools.iter().map(|tool| untrusted(tool, self.tokenizer))));
        let conversation = [
            ("messages", messages),
            ("tools", tools.into()),
            ("add_generation_prompt", add_generation_prompt.into()),
        ];
        let variables = self.variables.iter().map(|(name, value)| (name.as_str(), value.clone()));
        self.program.render(Value::from_pairs(variables.chain(conversation))).map_err(failure)
    }

    pub fn run(&self, entries: &[Entry], tools: &[Json], add_generation_prompt: bool) -> Result<Rendered> {
        Ok(Rendered::read(&self.run_with_sentinels(entries, tools, add_generation_prompt)?, self.tokenizer))
    }

    fn message(&self, entry: &Entry) -> Value {
        let spelling = self.capabilities.call_format.zip(self.capabilities.marker_in_content);
        let Some((format, marker)) = spelling.filter(|_| !entry.calls.is_empty()) else {
            return untrusted(&entry.to_json(self.capabilities.takes_thinking_blocks), self.tokenizer);
        };
        let gap = if entry.content.is_empty() { "" } else { "\n" };
        let calls = spelled_calls(&entry.calls, format, marker, self.tokenizer);
        let content = format!("{}{gap}{calls}", as_text(&entry.content, self.tokenizer));
        let message = Entry { calls: Vec::new(), ..entry.clone() }.to_json(false);
        let members = message.as_object().into_iter().flatten().map(|(key, value)| match key.as_str() {
            "content" => (key.as_str(), content.as_str().into()),
            key => (key, untrusted(value, self.tokenizer)),
        });
        Value::from_pairs(members)
    }
}

pub(super) fn keyword_arguments(
    kwargs: &Map<String, Json>,
    tokenizer: &Tokenizer,
) -> Result<Vec<(String, Value)>> {
    if let Some(name) = RESERVED.into_iter().find(|name| kwargs.contains_key(*name)) {
        return Err(Error::ReservedKwarg(name));
    }
    Ok(kwargs.iter().map(|(name, value)| (name.clone(), untrusted(value, tokenizer))).collect())
}

/// A user's JSON as a template's value. No string or key in it has a control token.
fn untrusted(json: &Json, tokenizer: &Tokenizer) -> Value {
    match json {
        Json::Null => ().into(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => {
            let whole = number.as_i64().map(Value::from).or(number.as_u64().map(Value::from));
            whole.unwrap_or_else(|| number.as_f64().into())
        }
        Json::String(text) => as_text(text, tokenizer).into(),
        Json::Array(items) => items.iter().map(|item| untrusted(item, tokenizer)).collect(),
        Json::Object(map) => Value::from_pairs(
            map.iter().map(|(key, value)| (as_text(key, tokenizer), untrusted(value, tokenizer))),
        ),
    }
}

/// A template's error in one line, without sentinels.
pub(super) fn failure(error: minijinja::Error) -> Error {
    let text = error.to_string().replace(super::sentinels::is_sentinel, "");
    Error::Template(Vec::from_iter(text.split_whitespace()).join(" "))
}
