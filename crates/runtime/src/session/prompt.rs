use std::fmt;

use minke_chat::{Calling, Conversation, Format, Reasoning};
use serde_json::{Map, Value};

use super::Message;
use crate::Request;

/// Tokens that are ready to be answered.
pub struct Prompt(pub(super) Request);

impl Prompt {
    /// The prompt's token ids.
    pub fn tokens(&self) -> &[u32] {
        self.0.tokens()
    }

    /// Ends the answer's text before this string, wherever tokens divide it. Reasoning may contain it.
    pub fn stop_at(&mut self, string: impl Into<String>) {
        self.0.stop_at(string.into());
    }

    /// Ends the reasoning after so many tokens, so that the answer begins.
    pub fn limit_reasoning(&mut self, tokens: usize) {
        self.0.reasoning_budget = Some(tokens);
    }
}

impl fmt::Debug for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Prompt").field("tokens", &self.tokens()).finish_non_exhaustive()
    }
}

/// What a prompt has beside its messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PromptOptions {
    /// Whether the model reasons first, and how much.
    pub reasoning: Reasoning,
    /// The functions that the model may call. Its chat template must have them called in a format that minke knows.
    pub tools: Vec<Tool>,
    /// Whether the answer must call one of them.
    pub tool_choice: ToolChoice,
    /// What the answer's text must be. It is not enforced on an answer that must call a tool.
    pub format: ResponseFormat,
    /// Further variables for the model's Jinja template, as in `transformers`. DeepSeek's own prompt formats take none.
    pub chat_template_kwargs: Map<String, Value>,
}

/// A function that the model can call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool(minke_chat::Tool);

/// Which tools an answer may or must call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// No tool is called. The prompt still describes them, so its prefix stays cached.
    None,
    /// At least one tool is called.
    Required,
    /// The tool of this name is called.
    Named(String),
}

/// The form of an answer's text, after any reasoning.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResponseFormat {
    /// Any text.
    #[default]
    Text,
    /// Any JSON object.
    JsonObject,
    /// JSON that this JSON schema admits. A schema that cannot be enforced whole is an error.
    JsonSchema(Value),
    /// Text that this regular expression matches whole.
    Regex(String),
}

impl Tool {
    /// `parameters` is the JSON schema of an object. Keywords that no grammar can enforce are only shown to the model.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self(minke_chat::Tool {
            name: name.into(),
            description: description.into(),
            parameters,
            strict: false,
            deferred: false,
        })
    }

    /// Makes it an error if the schema cannot be enforced whole.
    pub fn strict(self) -> Self {
        Self(minke_chat::Tool { strict: true, ..self.0 })
    }
}

impl PromptOptions {
    /// Without tools, and for any text.
    pub fn new(reasoning: Reasoning) -> Self {
        Self {
            reasoning,
            tools: Vec::new(),
            tool_choice: ToolChoice::Auto,
            format: ResponseFormat::Text,
            chat_template_kwargs: Map::new(),
        }
    }

    pub(super) fn conversation(&self, messages: &[Message]) -> Conversation {
        let (only, required) = match &self.tool_choice {
            ToolChoice::Auto => (None, false),
            ToolChoice::None => (Some(Vec::new()), false),
            ToolChoice::Required => (None, true),
            ToolChoice::Named(name) => (Some(vec![name.clone()]), true),
        };
        Conversation {
            messages: messages.iter().map(|message| message.0.clone()).collect(),
            reasoning: self.reasoning,
            tools: self.tools.iter().map(|tool| tool.0.clone()).collect(),
            calling: Calling { only, required, single: false },
            format: match self.format.clone() {
                ResponseFormat::Text => Format::Text,
                ResponseFormat::JsonObject => Format::Object,
                ResponseFormat::JsonSchema(schema) => Format::Schema { schema, strict: true },
                ResponseFormat::Regex(regex) => Format::Regex(regex),
            },
            template_kwargs: self.chat_template_kwargs.clone(),
            ..Conversation::default()
        }
    }
}
