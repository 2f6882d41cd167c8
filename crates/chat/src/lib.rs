//! From messages to a prompt, and from an answer's tokens to reasoning and text.
//!
//! Start at [`Template`] and [`AnswerParser`]. Invariant: only a template makes control tokens. Whatever a message
//! spells is encoded as ordinary text.

mod budget;
mod deepseek;
mod jinja;
mod parser;
mod stops;
mod tokens;

use std::ops::Range;

use minke_tokenizer::Tokenizer;

pub use budget::ReasoningBudget;
pub use jinja::{Jinja, own_template};
pub use parser::{AnswerParser, Piece};
pub use tokens::{boundaries, breakers};

/// A result whose error is about a prompt.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a prompt cannot be made. Each message is one line and ends with the way out.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{0} has no chat template; pass one with --chat-template, or use --raw")]
    NoTemplate(String),
    #[error("the chat template failed: {0}; correct it, or pass another with --chat-template")]
    Template(String),
    #[error(transparent)]
    Tokenizer(#[from] minke_tokenizer::Error),
    #[error(transparent)]
    File(#[from] minke_formats::Error),
}

/// Who speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    System,
    User,
    Assistant,
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    role: Role,
    content: String,
}

impl Message {
    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: Role::System, content: content.into() }
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: Role::User, content: content.into() }
    }

    /// An earlier answer, without its reasoning.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: Role::Assistant, content: content.into() }
    }
}

/// How much a model that can reason does so before it answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reasoning {
    /// Not at all.
    Off,
    /// As it sees fit: nothing is added to the prompt.
    #[default]
    Low,
    /// The prompt asks for thorough reasoning.
    High,
    /// The prompt asks for the most.
    Max,
}

/// A rendered conversation, ending where the answer starts.
#[derive(Clone, Debug)]
pub struct Prompt {
    text: String,
    /// Where the template put control tokens.
    controls: Vec<Range<usize>>,
}

impl Prompt {
    /// For people to read. Tokenizing it again would not keep messages and control tokens apart.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its token ids.
    pub fn encode(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        Ok(tokenizer.encode_marked(&self.text, &self.controls)?)
    }

    /// Whether the answer starts inside a reasoning block.
    pub fn opens_reasoning(&self) -> bool {
        self.controls.last().is_some_and(|last| self.text[last.start..].trim_end() == parser::OPEN)
    }
}

/// A way to render conversations.
pub enum Template {
    /// DeepSeek's own encoder for V4.
    DeepSeekV4,
    /// The same for the April release, which knows only one request for more reasoning.
    DeepSeekV4April,
    /// A Hugging Face chat template.
    Jinja(Box<Jinja>),
}

impl Template {
    /// Renders `messages`, and opens the assistant's turn.
    pub fn render(
        &self,
        messages: &[Message],
        reasoning: Reasoning,
        tokenizer: &Tokenizer,
    ) -> Result<Prompt> {
        match self {
            Self::DeepSeekV4 => Ok(deepseek::render(messages, reasoning)),
            Self::DeepSeekV4April => Ok(deepseek::render(messages, deepseek::in_april(reasoning))),
            Self::Jinja(jinja) => jinja.render(messages, reasoning, tokenizer),
        }
    }
}
