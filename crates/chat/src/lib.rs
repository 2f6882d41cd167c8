//! Chat templates, the parsing of answers into reasoning, text and tool calls, and constrained decoding (structured
//! outputs).
//!
//! Start at [`Template`], which renders a [`Conversation`]; [`AnswerParser`], which reads the answer; and [`Constrainer`],
//! which masks logits. Invariant: only a template and the model produce control tokens. Text in a message that spells one is
//! encoded as ordinary text.
#![cfg_attr(target_arch = "wasm32", expect(dead_code, reason = "some of it serves only DeepSeek's encoders"))]

mod answer_cache;
mod calls;
mod constrainer;
mod content;
mod conversation;
#[cfg(not(target_arch = "wasm32"))]
mod deepseek;
mod grammar;
mod jinja;
mod numbers;
mod parser;
mod prompt;
mod reasoning;
mod stops;
mod tokens;

use minke_tokenizer::Tokenizer;

pub use answer_cache::{AnswerCache, AnswerStore, PromptHash};
pub use calls::CallFormat;
pub use calls::dsml::Spelling;
pub use constrainer::Constrainer;
pub use content::{Content, Part};
pub use conversation::{Call, Calling, Conversation, Ending, Format, Message, Tool, Turn};
pub use grammar::{COMPILER_STACK_BYTES, Constraints, Grammar, Grammars, MAX_RULES};
pub use jiff::civil::DateTime;
pub use jinja::{Clock, Jinja, JinjaOptions, REASONING_SWITCHES, TemplateSources};
pub use parser::{AnswerParser, Piece};
pub use prompt::{Encoded, Prompt};
pub use reasoning::Reasoning;
pub use tokens::{DRY_BREAKERS, boundaries, breakers};

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a prompt or a grammar cannot be made. Where the way out is a setting, the front end adds it in its own terms.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{0} has no chat template")]
    NoTemplate(String),
    #[error("the chat template failed: {0}; correct it")]
    Template(String),
    #[error(
        "`tools` need a chat template that supports tool calls in the format of DeepSeek-V4, Hermes, Qwen3-Coder, Llama 3, Mistral \
         or Granite, and this one does not; leave them and their calls out"
    )]
    NoTools,
    #[error("images need DeepSeek-V4.1's own prompt format; leave them out")]
    NoImages,
    #[error(
        "a message's `task` needs DeepSeek's own prompt format, and this model has a Jinja template; leave it out"
    )]
    NoTasks,
    #[error(
        "`chat_template_kwargs` need a Jinja template, and this model has DeepSeek's own prompt format; leave them out"
    )]
    NoKwargs,
    #[error("`chat_template_kwargs` has `{0}`, which comes from the conversation; leave it out")]
    ReservedKwarg(&'static str),
    #[error(
        "the chat template would make the control token {0} out of the request's text; reword that, or use a template that \
         spells the token whole"
    )]
    BuiltControl(String),
    #[error("{what} cannot be enforced ({cause}); simplify it")]
    Grammar { what: String, cause: String },
    #[error("the request's schemas take more than {} s to compile; send fewer, or simplify their patterns", .0.as_secs())]
    SlowGrammar(std::time::Duration),
    #[error(transparent)]
    Tokenizer(#[from] minke_tokenizer::Error),
    #[error(transparent)]
    File(#[from] minke_formats::Error),
}

/// A chat template, which renders a conversation as a prompt.
pub enum Template {
    /// DeepSeek's own encoder for V4.
    DeepSeekV4,
    /// DeepSeek's own encoder for V4's April release, which has only one instruction for more reasoning.
    DeepSeekV4April,
    /// DeepSeek's own encoder for V4.1.
    DeepSeekV41,
    /// A Hugging Face chat template.
    Jinja(Box<Jinja>),
}

impl Template {
    /// The prompt for a conversation.
    pub fn render(&self, conversation: &Conversation, tokenizer: &Tokenizer) -> Result<Prompt> {
        match self {
            _ if self.jinja().is_none() && !conversation.template_kwargs.is_empty() => Err(Error::NoKwargs),
            #[cfg(not(target_arch = "wasm32"))]
            Self::DeepSeekV41 => Ok(deepseek::v41(conversation)),
            _ if conversation.has_images() => Err(Error::NoImages),
            #[cfg(not(target_arch = "wasm32"))]
            Self::DeepSeekV4 => Ok(deepseek::v4(conversation, conversation.reasoning)),
            #[cfg(not(target_arch = "wasm32"))]
            Self::DeepSeekV4April => {
                Ok(deepseek::v4(conversation, deepseek::april_effort(conversation.reasoning)))
            }
            Self::Jinja(_) if !conversation.actions.is_empty() => Err(Error::NoTasks),
            Self::Jinja(jinja) => jinja.render(conversation, tokenizer),
            #[cfg(target_arch = "wasm32")]
            _ => Err(Error::Template("DeepSeek's encoders do not build for wasm32".to_owned())),
        }
    }

    /// The format of the tool calls in this template's prompts, and so in the answers to them. `None` if it takes no tools.
    pub fn call_format(&self) -> Option<CallFormat> {
        match self {
            Self::DeepSeekV4 | Self::DeepSeekV4April => Some(CallFormat::Dsml(Spelling::V4)),
            Self::DeepSeekV41 => Some(CallFormat::Dsml(Spelling::V41)),
            Self::Jinja(jinja) => jinja.call_format(),
        }
    }

    /// How tools of a namespace are named.
    pub fn spelling(&self) -> Spelling {
        if let Some(CallFormat::Dsml(spelling)) = self.call_format() { spelling } else { Spelling::default() }
    }

    /// The Jinja template, if it is one.
    pub fn jinja(&self) -> Option<&Jinja> {
        if let Self::Jinja(jinja) = self { Some(jinja) } else { None }
    }
}
