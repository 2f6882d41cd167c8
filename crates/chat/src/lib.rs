//! From a conversation to a prompt, and from an answer's tokens to reasoning, text and calls.
//!
//! Start at [`Template`], [`AnswerParser`] and [`Steering`]. Invariant: only a template and the model make control
//! tokens. Whatever a message spells is encoded as ordinary text.

mod content;
mod conversation;
mod deepseek;
mod dsml;
mod echo;
mod grammar;
mod jinja;
mod parser;
mod prompt;
mod reasoning;
mod steering;
mod stops;
mod tokens;

use minke_formats::Checkpoint;
use minke_models::{Family, Revision};
use minke_tokenizer::Tokenizer;

pub use content::{Content, Part};
pub use conversation::{Call, Calling, Conversation, Ending, Format, Message, Tool, Turn};
pub use dsml::Spelling;
pub use echo::{Echoes, Opening};
pub use grammar::{Grammar, Grammars};
pub use jinja::{Jinja, own_template};
pub use parser::{AnswerParser, Piece};
pub use prompt::{Encoded, Prompt};
pub use reasoning::Reasoning;
pub use steering::Steering;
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
    #[error(
        "tools need DeepSeek's own prompt format, and this model has a Jinja template; leave `tools` and their calls out"
    )]
    NoTools,
    #[error("images need DeepSeek-V4.1's own prompt format; leave them out, or drop --chat-template")]
    NoImages,
    #[error(
        "a message's `task` needs DeepSeek's own prompt format, and this model has a Jinja template; leave it out"
    )]
    NoTasks,
    #[error("{what} cannot be enforced ({cause}); simplify it")]
    Grammar { what: String, cause: String },
    #[error(transparent)]
    Tokenizer(#[from] minke_tokenizer::Error),
    #[error(transparent)]
    File(#[from] minke_formats::Error),
}

/// A way to render conversations.
pub enum Template {
    /// DeepSeek's own encoder for V4.
    DeepSeekV4,
    /// The same for the April release, which knows only one request for more reasoning.
    DeepSeekV4April,
    /// DeepSeek's own encoder for V4.1.
    DeepSeekV41,
    /// A Hugging Face chat template.
    Jinja(Box<Jinja>),
}

impl Template {
    /// A model's own, unless there is Jinja `source` to replace it.
    pub fn of(
        family: Family,
        revision: Option<Revision>,
        source: Option<&str>,
        checkpoint: &Checkpoint,
        tokenizer: &Tokenizer,
    ) -> Result<Self> {
        Ok(match (family, source) {
            (Family::DeepSeekV4, None) if revision == Some(Revision::April) => Self::DeepSeekV4April,
            (Family::DeepSeekV4, None) => Self::DeepSeekV4,
            (Family::DeepSeekV41, None) => Self::DeepSeekV41,
            _ => Self::Jinja(Box::new(Jinja::new(source, checkpoint, tokenizer)?)),
        })
    }

    /// The prompt for a conversation.
    pub fn render(&self, conversation: &Conversation, tokenizer: &Tokenizer) -> Result<Prompt> {
        match self {
            Self::DeepSeekV41 => Ok(deepseek::v41(conversation)),
            _ if conversation.has_pictures() => Err(Error::NoImages),
            Self::DeepSeekV4 => Ok(deepseek::v4(conversation, conversation.reasoning)),
            Self::DeepSeekV4April => {
                Ok(deepseek::v4(conversation, deepseek::in_april(conversation.reasoning)))
            }
            Self::Jinja(_) if !conversation.actions.is_empty() => Err(Error::NoTasks),
            Self::Jinja(jinja) => jinja.render(conversation, tokenizer),
        }
    }

    /// That of the calls in its prompts, and so in the answers to them.
    pub fn spelling(&self) -> Spelling {
        if matches!(self, Self::DeepSeekV41) { Spelling::V41 } else { Spelling::default() }
    }
}
