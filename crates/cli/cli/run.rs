use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};

use super::args::{DeviceArgs, ModelArgs, PromptArgs, SamplingArgs};
use super::{files, load, terminal};

/// An answer that is limited to this gets just the context that it needs, which starts sooner.
const SHORT_ANSWER: usize = 32_768;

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
        let generation = self.sampling.generation(info)?;
        let prompt = if self.raw {
            model.prompts.raw(&text)?
        } else {
            model.prompts.chat(&self.prompt.asking(text), self.prompt.reasoning())?
        };
        let needed =
            generation.max_tokens.filter(|&max| max <= SHORT_ANSWER).map(|max| prompt.tokens().len() + max);
        let options = self.device.options(info, needed)?;
        options.settings().check_prompt(info, prompt.tokens())?;

        let mut session = load::session(model, &options, Some(prompt.tokens()))?;
        terminal::stream(session.answer(prompt, generation)?, &generation, &AtomicBool::new(false)).map(drop)
    }
}
