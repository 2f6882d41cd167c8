//! A conversation, in a form that depends on no API and no model.

use std::collections::HashSet;

use serde_json::{Map, Value};

use crate::{Content, Reasoning};

/// Messages, and the constraints on the next answer.
#[derive(Clone, Debug, Default)]
pub struct Conversation {
    /// The messages, oldest first.
    pub messages: Vec<Message>,
    /// Whether the model reasons first, and how much.
    pub reasoning: Reasoning,
    /// Whether a user chose `reasoning`. Some Jinja templates, such as Granite 3.3's, reason only then. Any effort but the
    /// default counts as chosen.
    pub is_reasoning_chosen: bool,
    /// The tools. The prompt describes them whatever `calling` allows, so that its cached prefix stays valid.
    pub tools: Vec<Tool>,
    /// Which tools the next answer may or must call.
    pub calling: Calling,
    /// The response format that the next answer's text must have.
    pub format: Format,
    /// Where the prompt ends.
    pub ending: Ending,
    /// The indices, from 0, of the assistant turns that do DeepSeek's `action` task: one word on whether to search.
    pub actions: Vec<usize>,
    /// Further variables for a Jinja template: `chat_template_kwargs`. They win over the template's own.
    pub template_kwargs: Map<String, Value>,
}

/// One message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// A system message. One that comes after another kind of message stays in its place.
    System(String),
    /// A system message that brings tools. [`Conversation::tools`] lists them too, as deferred.
    SystemWithTools(String, Vec<Tool>),
    /// What the user says.
    User(Content),
    /// An earlier answer.
    Assistant(Turn),
    /// What a tool returned.
    Result {
        /// The id of the call that it answers. Results without an id are matched to calls by their order.
        call: Option<String>,
        /// The tool's output.
        content: Content,
    },
    /// The date and the place, in DeepSeek's `latest_reminder` role.
    Reminder(String),
}

/// An assistant turn: one answer of the model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    /// The reasoning before the answer.
    pub reasoning: String,
    /// The text of the answer.
    pub text: String,
    /// The tool calls, in order.
    pub calls: Vec<Call>,
}

/// A call of a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// The id by which a result refers to this call.
    pub id: Option<String>,
    /// The name of the tool that is called.
    pub name: String,
    /// The arguments, as the text of a JSON object.
    pub arguments: String,
}

/// A function that the model can call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    /// The tool's name, which must have no double quote and no line break.
    pub name: String,
    /// What the tool does, as the model reads it.
    pub description: String,
    /// The JSON schema of the object of arguments.
    pub parameters: Value,
    /// Whether a schema that cannot be enforced whole is an error.
    pub strict: bool,
    /// Whether the tool is described by a later message, when it is needed, and not at the prompt's start.
    pub deferred: bool,
}

/// Constraints on an answer's tool calls: the APIs' `tool_choice` and `parallel_tool_calls`.
#[derive(Clone, Debug, Default)]
pub struct Calling {
    /// The names of the tools that the answer may call. `None` allows all.
    pub only: Option<Vec<String>>,
    /// Whether the answer must call a tool.
    pub required: bool,
    /// Whether the answer may make at most one call.
    pub single: bool,
}

/// The response format of an answer's text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Free text.
    #[default]
    Text,
    /// A JSON object.
    Object,
    /// JSON that a schema admits.
    Schema {
        /// A JSON schema.
        schema: Value,
        /// Whether a schema that cannot be enforced whole is an error.
        strict: bool,
    },
    /// Text that a regular expression matches from start to end.
    Regex(String),
}

/// Where a prompt ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// At the start of a new answer, as with `add_generation_prompt`.
    #[default]
    Open,
    /// Within the last message, if that is an answer, for the model to continue, as with `continue_final_message`.
    Continued,
    /// After the last message.
    Closed,
}

impl Conversation {
    /// The tools that the answer may call.
    pub fn callable(&self) -> impl Iterator<Item = &Tool> {
        self.tools
            .iter()
            .filter(|tool| self.calling.only.as_ref().is_none_or(|only| only.contains(&tool.name)))
    }

    /// Whether the prompt describes a tool, or shows the use of one.
    pub fn mentions_tools(&self) -> bool {
        !self.tools.is_empty()
            || self.turns().any(|turn| !turn.calls.is_empty())
            || self.messages.iter().any(|message| matches!(message, Message::Result { .. }))
    }

    /// The names of the tools that system messages bring.
    pub(crate) fn offered_tools(&self) -> HashSet<&str> {
        let offers = self.messages.iter().filter_map(|message| match message {
            Message::SystemWithTools(_, tools) => Some(tools),
            _ => None,
        });
        offers.flatten().map(|tool| tool.name.as_str()).collect()
    }

    pub(crate) fn has_images(&self) -> bool {
        self.messages.iter().any(|message| match message {
            Message::User(content) | Message::Result { content, .. } => content.as_text().is_none(),
            _ => false,
        })
    }

    pub(crate) fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.messages.iter().filter_map(|message| match message {
            Message::Assistant(turn) => Some(turn),
            _ => None,
        })
    }
}

/// Puts tool results in the order of their calls. The model pairs them by position, so a missing result is left empty.
pub(crate) fn results<'a>(calls: &[Call], replies: &'a [Message]) -> Vec<Option<&'a Content>> {
    let mut by_call = vec![None; calls.len()];
    let mut unnamed = Vec::new();
    for reply in replies {
        let Message::Result { call, content } = reply else { continue };
        match (0..calls.len()).find(|&at| call.is_some() && calls[at].id == *call && by_call[at].is_none()) {
            Some(at) => by_call[at] = Some(content),
            None => unnamed.push(content),
        }
    }
    let mut unnamed = unnamed.into_iter();
    let paired: Vec<_> = by_call.into_iter().map(|place| place.or_else(|| unnamed.next())).collect();
    paired.into_iter().chain(unnamed.map(Some)).collect()
}
