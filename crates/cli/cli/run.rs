use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};

use super::args::{DeviceArgs, ModelArgs, PromptArgs, SamplingArgs, load_session};
use super::{files, terminal};

#[derive(clap::Args)]
pub struct Run {
    /// The prompt; standard input if absent
    #[arg(value_name = "PROMPT")]
    text: Option<String>,
    /// Continue the text as it is, with no chat template; spellings of control tokens then count
    #[arg(long, conflicts_with_all = ["system", "chat_template"])]
    raw: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    prompt: PromptArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let text = files::text_or_stdin(self.text)?;
        let empty = if self.raw { text.is_empty() } else { text.trim().is_empty() };
        ensure!(!empty, "the prompt is empty; pass some text as an argument or on standard input");

        // Everything that can be wrong with the request is found before the weights are read.
        let model = self.prompt.open(&self.model)?;
        let info = model.model.info();
        let (generation, options) = (self.sampling.generation(info)?, self.device.options(info, None)?);
        let prompt = if self.raw {
            model.prompts.raw(&text)?
        } else {
            model.prompts.chat(&self.prompt.asking(text), self.prompt.reasoning())?
        };
        options.settings().check_prompt(info, prompt.tokens())?;

        let mut session = load_session(model, &options)?;
        terminal::stream(session.answer(prompt, generation)?, &generation, &AtomicBool::new(false)).map(drop)
    }
}
