//! `minke run`: answers one prompt.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use minke_runtime::{InputOptions, RawPrompt};
use serde_json::json;

use crate::args::{
    AnsweringArgs, IMAGES_HEADING, PROMPT_HEADING, SAMPLING_HEADING, read_image, user_message,
};
use crate::stdin::{self, Piped};
use crate::{answer, interrupt, load, terminal};

/// With `--max-tokens` up to this, the context is only as large as the request needs, so the model loads sooner.
const SHORT_ANSWER: usize = 32_768;

#[derive(clap::Args)]
pub struct Run {
    /// The prompt. Text on standard input is put before it, or is the whole prompt if this is left out
    #[arg(value_name = "PROMPT")]
    text: Option<String>,
    #[command(flatten)]
    args: AnsweringArgs,
    /// Complete the text as it is, without a chat template; special tokens that it spells are parsed
    #[arg(long, conflicts_with_all = ["system", "chat_template", "image"], help_heading = PROMPT_HEADING)]
    raw: bool,
    /// With a PROMPT, how long to wait for text to begin on standard input; 0 leaves standard input unread
    #[arg(long, value_name = "SECONDS", default_value_t = 5, help_heading = PROMPT_HEADING)]
    stdin_timeout: u32,
    /// A PNG, JPEG, WebP or GIF image to put before the prompt's text; may be given several times
    #[arg(long, value_name = "FILE", help_heading = IMAGES_HEADING)]
    image: Vec<PathBuf>,
    /// After the answer, print each token's logprob and the N most probable tokens, as JSON lines on standard error
    #[arg(long, value_name = "N", help_heading = SAMPLING_HEADING)]
    logprobs: Option<usize>,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let piped =
            self.text.as_ref().and_then(|_| Piped::watch(Duration::from_secs(self.stdin_timeout.into())));
        let text = self.text(piped.as_ref())?;
        let empty = if self.raw { text.is_empty() } else { text.trim().is_empty() };
        ensure!(
            !empty || !self.image.is_empty(),
            "the prompt is empty; pass some text as an argument or on standard input"
        );

        // Everything that can be wrong with the request is found before the weights are read.
        let mut model = self.args.open()?;
        let vision_encoder = if self.image.is_empty() { None } else { self.args.vision.apply(&mut model)? };
        let input = &model.input;
        let images = self.image.iter().map(|path| read_image(path, input)).collect::<Result<Vec<_>>>()?;
        let mut generation = self.args.sampling.generation(input)?;
        generation.logprobs = self.logprobs;
        generation.check(input.model().vocabulary)?;
        let limit = InputOptions { max_tokens: Some(input.model().max_context), ..InputOptions::default() };
        let mut request = if self.raw {
            input.raw_request(&[RawPrompt::Text(text)], &Default::default(), limit)?
        } else {
            input.chat_request(&self.args.prompt.conversation([user_message(images, text)], input), limit)?
        };
        let needed =
            generation.max_tokens.filter(|&max| max <= SHORT_ANSWER).map(|max| request.tokens().len() + max);
        let options = self.args.options(&model, Some(request.tokens()), needed)?;
        self.args.sampling.apply(&mut request, generation);

        load::name_vision_encoder(vision_encoder);
        let mut runtime = load::runtime(model, &options, Some(request.tokens()))?;
        if let Some(piped) = &piped {
            piped.check_unused()?;
        }
        let answer = answer::show(&mut runtime, request, interrupt::catch_next(1))?;
        if answer.finish.is_none() {
            // Dropping the runtime waits until the prefilled part of the prompt is in the prefix cache on disk.
            drop(runtime);
            std::process::exit(interrupt::STATUS);
        }
        let entry = |&(id, logprob): &(u32, f32)| {
            let bytes = runtime.input().tokenizer().bytes(id);
            json!({ "id": id, "token": String::from_utf8_lossy(&bytes), "logprob": logprob })
        };
        for logprobs in &answer.logprobs {
            let mut line = entry(&logprobs.chosen);
            line["top"] = logprobs.top.iter().map(entry).collect();
            terminal::note(line.to_string());
        }
        piped.as_ref().map_or(Ok(()), Piped::check_unused)
    }

    /// The piped text and then the argument, as `llm` and Ollama join them.
    fn text(&self, piped: Option<&Piped>) -> Result<String> {
        let Some(argument) = &self.text else { return stdin::read() };
        let before = piped.map(Piped::read).transpose()?.unwrap_or_default();
        Ok(match before.trim_end() {
            _ if self.raw => before + argument,
            "" => argument.clone(),
            before => format!("{before}\n\n{argument}"),
        })
    }
}
