use std::path::Path;

use anyhow::Result;
use clap::{Args, ValueEnum};
use minke_formats::read_text;

use super::ModelArgs;
use minke_chat::{Conversation, Message, Part, Reasoning};
use minke_image::Image;
use minke_runtime::{InputProcessor, OpenModel, Overrides};

#[derive(Args)]
#[command(next_help_heading = "Prompt")]
pub struct PromptArgs {
    /// A system message
    #[arg(long, value_name = "TEXT")]
    pub system: Option<String>,
    /// Whether a model that can reason does so first [default: on, but in the Messages API only for a request that asks]
    #[arg(long, value_name = "on|off", hide_possible_values = true)]
    reasoning: Option<Switch>,
    /// The same as --reasoning off
    #[arg(long, conflicts_with = "reasoning")]
    nothink: bool,
    /// How much reasoning the prompt asks for: none, low, high, max, or from 1 to 100 [default: low for V4, high for V4.1]
    #[arg(long, value_name = "EFFORT", value_parser = |word: &str| word.parse::<Reasoning>().map_err(|efforts| format!("pass {efforts}")))]
    reasoning_effort: Option<Reasoning>,
    /// A Jinja chat template, or a file that holds one, in place of the model's format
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

    /// Some messages after the system message, if there is one.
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

    /// Whether an option says anything of reasoning.
    pub fn states_reasoning(&self) -> bool {
        self.reasoning.is_some() || self.reasoning_effort.is_some() || self.nothink
    }

    /// For when reasoning is on.
    pub fn effort(&self, input: &InputProcessor) -> Reasoning {
        self.reasoning_effort.filter(|&effort| effort != Reasoning::Off).unwrap_or(input.default_effort())
    }
}

/// What the user says, after some images.
pub fn user_message(images: impl IntoIterator<Item = Image>, text: String) -> Message {
    Message::User(images.into_iter().map(Part::Image).chain([Part::Text(text)]).collect())
}
