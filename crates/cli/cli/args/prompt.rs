use std::path::Path;

use anyhow::Result;
use clap::{Args, ValueEnum};
use minke_formats::read_text;

use super::ModelArgs;
use crate::model::Prompts;
use crate::{Message, Model, Reasoning};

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
    pub fn open(&self, model: &ModelArgs) -> Result<Model> {
        let template = match self.chat_template.as_deref() {
            Some(source) if source.contains("{{") || source.contains("{%") => Some(source.to_owned()),
            Some(file) => Some(read_text(Path::new(file))?),
            None => None,
        };
        Ok(Model::with_overrides(model.checkpoint()?, template, model.revision())?)
    }

    /// The conversation before the user's first message.
    pub fn opening(&self) -> Vec<Message> {
        self.system.iter().map(Message::system).collect()
    }

    /// A conversation of one question.
    pub fn asking(&self, question: Message) -> Vec<Message> {
        [self.opening(), vec![question]].concat()
    }

    pub fn reasoning(&self, prompts: &Prompts) -> Reasoning {
        match (self.reasoning, self.reasoning_effort) {
            (Some(Switch::Off), _) | (_, Some(Reasoning::Off)) => Reasoning::Off,
            _ if self.nothink => Reasoning::Off,
            _ => self.effort(prompts),
        }
    }

    /// Whether an option says anything of reasoning.
    pub fn states_reasoning(&self) -> bool {
        self.reasoning.is_some() || self.reasoning_effort.is_some() || self.nothink
    }

    /// For when reasoning is on.
    pub fn effort(&self, prompts: &Prompts) -> Reasoning {
        self.reasoning_effort.filter(|&effort| effort != Reasoning::Off).unwrap_or(prompts.usual_effort())
    }
}
