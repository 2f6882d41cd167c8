//! What a prompt is made from, in no API's and no model's spelling.

use serde_json::Value;

use crate::{Content, Reasoning};

/// Messages, and what the answer to them may be.
#[derive(Clone, Debug, Default)]
pub struct Conversation {
    /// In order.
    pub messages: Vec<Message>,
    /// Whether the model reasons first, and how much.
    pub reasoning: Reasoning,
    /// The prompt describes them whatever `calling` says, so that it stays the same.
    pub tools: Vec<Tool>,
    /// Which of them this answer may call.
    pub calling: Calling,
    /// What its text must be.
    pub format: Format,
    /// Where the prompt ends.
    pub ending: Ending,
    /// The answers, counted from 0, that are DeepSeek's `action` task: a word on whether to search.
    pub actions: Vec<usize>,
}

/// One message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// Instructions. Those that come after another kind of message stay in their place.
    System(String),
    /// Instructions that bring tools. The conversation lists those too, as deferred.
    Offer(String, Vec<Tool>),
    /// What the user says.
    User(Content),
    /// An earlier answer.
    Assistant(Turn),
    /// What a tool returned.
    Result {
        /// The id of its call. Without one, results are in the order of the calls.
        call: Option<String>,
        /// What it says.
        content: Content,
    },
    /// The date and the place, in DeepSeek's `latest_reminder` role.
    Reminder(String),
}

/// An answer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    /// What the model thought.
    pub reasoning: String,
    /// What it said.
    pub text: String,
    /// What it called.
    pub calls: Vec<Call>,
}

/// A call of a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// By which a result names it.
    pub id: Option<String>,
    /// The tool's.
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

/// Something that the model can call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tool {
    /// Has no double quote and no line break.
    pub name: String,
    /// For the model.
    pub description: String,
    /// A JSON schema of an object.
    pub parameters: Value,
    /// Whether a schema that cannot be enforced whole is an error.
    pub strict: bool,
    /// Whether a message describes it when it is needed, in place of the prompt's start.
    pub deferred: bool,
}

/// Limits on an answer's calls.
#[derive(Clone, Debug, Default)]
pub struct Calling {
    /// The names of the tools that it may call, if not all.
    pub only: Option<Vec<String>>,
    /// It must call one.
    pub required: bool,
    /// It may call no more than one.
    pub single: bool,
}

/// The form of an answer's text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Any.
    #[default]
    Text,
    /// A JSON object.
    Object,
    /// JSON that a schema admits.
    Schema {
        /// A JSON schema.
        schema: Value,
        /// Whether it is an error if that cannot be enforced whole.
        strict: bool,
    },
    /// What a regular expression matches whole.
    Regex(String),
}

/// Where a prompt ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ending {
    /// At the start of a new answer.
    #[default]
    Open,
    /// Within the last message, if that is an answer, for the model to go on with.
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
