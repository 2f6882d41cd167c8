use std::path::Path;

use anyhow::Result;
use clap::{Args, ValueEnum};
use minke_chat::{Conversation, Message, Part, Reasoning};
use minke_formats::read_text;
use minke_image::Image;
use minke_runtime::{InputProcessor, OpenModel, Overrides};

use super::ModelArgs;

pub const PROMPT_HEADING: &str = "Prompt";

#[derive(Args)]
#[command(next_help_heading = PROMPT_HEADING)]
pub struct PromptArgs {
    /// The system prompt
    #[arg(long, value_name = "TEXT")]
    pub system: Option<String>,
    /// Whether a reasoning model thinks before it answers [default: on, but in Anthropic's Messages API only if the request asks]
    #[arg(long, value_name = "on|off", hide_possible_values = true)]
    reasoning: Option<Switch>,
    /// Answer without reasoning: another spelling of --reasoning off
    #[arg(long, conflicts_with = "reasoning")]
    nothink: bool,
    /// Reasoning effort: none, low, high, max, or a number from 1 to 100 [default: low for V4, high for V4.1]
    #[arg(long, value_name = "EFFORT", value_parser = |word: &str| word.parse::<Reasoning>().map_err(|efforts| format!("pass {efforts}")))]
    reasoning_effort: Option<Reasoning>,
    /// A Jinja chat template, or a file that holds one, to use in place of the model's prompt format
    #[arg(long, value_name = "FILE")]
    chat_template: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Switch {
    On,
    Off,
}

impl PromptArgs {
    pub fn open(&self, model: &ModelArgs) -> Result<OpenModel> {
        let chat_template = match self.chat_template.as_deref() {
            Some(source) if source.contains("{{") || source.contains("{%") => Some(source.to_owned()),
            Some(file) => Some(read_text(Path::new(file))?),
            None => None,
        };
        Ok(OpenModel::new(model.checkpoint()?, Overrides { chat_template, revision: model.revision() })?)
    }

    /// A conversation of `messages`, preceded by the system prompt if there is one.
    pub fn conversation(
        &self,
        messages: impl IntoIterator<Item = Message>,
        input: &InputProcessor,
    ) -> Conversation {
        let messages = self.system.clone().map(Message::System).into_iter().chain(messages).collect();
        Conversation { messages, reasoning: self.reasoning(input), ..Conversation::default() }
    }

    pub fn reasoning(&self, input: &InputProcessor) -> Reasoning {
        match (self.reasoning, self.reasoning_effort) {
            (Some(Switch::Off), _) | (_, Some(Reasoning::Off)) => Reasoning::Off,
            _ if self.nothink => Reasoning::Off,
            _ => self.effort(input),
        }
    }

    /// Whether any option about reasoning was given.
    pub fn states_reasoning(&self) -> bool {
        self.reasoning.is_some() || self.reasoning_effort.is_some() || self.nothink
    }

    /// The reasoning effort to use whenever reasoning is on.
    pub fn effort(&self, input: &InputProcessor) -> Reasoning {
        self.reasoning_effort.filter(|&effort| effort != Reasoning::Off).unwrap_or(input.default_effort())
    }
}

/// A user's message: the images, and then the text.
pub fn user_message(images: impl IntoIterator<Item = Image>, text: String) -> Message {
    Message::User(images.into_iter().map(Part::Image).chain([Part::Text(text)]).collect())
}
