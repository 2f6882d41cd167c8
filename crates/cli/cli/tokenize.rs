use anyhow::Result;

use super::args::{ModelArgs, PromptArgs};
use super::{stdin, terminal};
use crate::Message;

#[derive(clap::Args)]
pub struct Tokenize {
    /// The text; standard input if absent
    #[arg(value_name = "TEXT")]
    input: Option<String>,
    /// Render the text as a user's message first, as `run` does
    #[arg(long)]
    chat: bool,
    /// Print the prompt itself, not its ids
    #[arg(long)]
    text: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    prompt: PromptArgs,
}

impl Tokenize {
    pub fn run(self) -> Result<()> {
        let input = self.input.map_or_else(stdin::read, Ok)?;
        let prompts = self.prompt.open(&self.model)?.prompts;
        let json = |ids: &[u32]| serde_json::Value::from(ids).to_string() + "\n";
        let output = match (self.chat, self.text) {
            (false, false) => json(prompts.raw(&input)?.tokens()),
            (false, true) => input,
            (true, false) => json(
                prompts
                    .chat(&self.prompt.asking(Message::user(input)), self.prompt.reasoning(&prompts))?
                    .tokens(),
            ),
            (true, true) => prompts
                .render(&self.prompt.asking(Message::user(input)), self.prompt.reasoning(&prompts))?
                .text()
                .to_owned(),
        };
        Ok(terminal::print(&output)?)
    }
}
