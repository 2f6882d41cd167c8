use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::args::{AnsweringArgs, read_image, user_message};
use super::stdin::{self, Piped};
use super::{interrupt, load, stream, terminal};
use minke_runtime::{InputOptions, RawPrompt};

/// An answer that is limited to this gets just the context that it needs, which starts sooner.
const SHORT_ANSWER: usize = 32_768;

#[derive(clap::Args)]
pub struct Run {
    /// The prompt. Text on standard input comes before it, or takes its place
    #[arg(value_name = "PROMPT")]
    text: Option<String>,
    /// With a PROMPT, how long to wait for text to begin on standard input; 0 leaves it unread
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    stdin_timeout: u32,
    /// Continue the text as it is, with no chat template; spellings of control tokens then count
    #[arg(long, conflicts_with_all = ["system", "chat_template", "image"])]
    raw: bool,
    /// A PNG, JPEG, WebP or GIF to show before the text; may be given several times
    #[arg(long, value_name = "FILE")]
    image: Vec<PathBuf>,
    /// After the answer, print each token's log-probability and the N likeliest, as JSON lines on standard error
    #[arg(long, value_name = "N")]
    logprobs: Option<usize>,
    #[command(flatten)]
    args: AnsweringArgs,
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
        piped.as_ref().map_or(Ok(()), Piped::check_unused)?;
        let answer = stream::show(&mut runtime, request, interrupt::catch_next(1))?;
        if answer.finish.is_none() {
            // This waits until what is computed of the prompt is on disk.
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
