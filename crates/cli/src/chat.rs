//! `minke chat`: a conversation in the terminal. Each turn sends all the messages, and the prefix cache skips the old ones.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::Result;
use minke_chat::{Message, Turn};
use minke_runtime::{InputOptions, InputProcessor, Request, Runtime};
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use crate::args::{AnsweringArgs, PROMPT_HEADING, read_image, user_message};
use crate::{answer, files, interrupt, load, terminal};

const HELP: &str = "Ctrl-C stops an answer, /image FILE adds to the next message, /clear starts a new conversation, and /exit or Ctrl-D leaves.";
const HISTORY_LINES: usize = 1000;

#[derive(clap::Args)]
pub struct Chat {
    #[command(flatten)]
    args: AnsweringArgs,
    /// Neither read nor save the history of typed lines
    #[arg(long, help_heading = PROMPT_HEADING)]
    no_history: bool,
}

impl Chat {
    pub fn run(self) -> Result<()> {
        let mut model = self.args.open()?;
        load::name_vision_encoder(self.args.vision.apply(&mut model)?);
        let mut generation = self.args.sampling.generation(&model.input)?;
        // Render a dummy prompt, so that a broken chat template is reported before the weights are loaded.
        self.request(&model.input, &[], &user_message([], "?".to_owned()))?;
        let options = self.args.options(&model, None, None)?;
        let mut runtime = load::runtime(model, &options, None)?;

        let mut lines = LineEditor::new(!self.no_history)?;
        let interrupted = interrupt::catch();
        terminal::note(HELP);
        let mut turns = Vec::new();
        let mut images = Vec::new();
        // A question that does not fit, and how many turns the user has been asked to drop for it.
        let mut offer = None;
        while let Some(line) = lines.next()? {
            let question = match (line.trim().to_lowercase().as_str(), offer.take()) {
                ("y" | "yes", Some((question, oldest))) => {
                    turns.drain(..oldest);
                    question
                }
                ("n" | "no", Some(_)) | ("", _) => continue,
                ("/exit" | "/quit" | "/bye", _) => break,
                ("/help", _) => {
                    terminal::note(HELP);
                    continue;
                }
                ("/clear", _) => {
                    turns.clear();
                    images.clear();
                    continue;
                }
                (command, _) if command.split(' ').next() == Some("/image") => {
                    match read_image(
                        &typed_path(line.trim().split_once(' ').map_or("", |(_, path)| path)),
                        runtime.input(),
                    ) {
                        Ok(image) => images.push(image),
                        Err(error) => terminal::error(&error),
                    }
                    continue;
                }
                _ => user_message(images.drain(..), line),
            };
            let request = self.request(runtime.input(), &turns, &question);
            if let Some(oldest) = request
                .as_ref()
                .ok()
                .and_then(|request| self.turns_to_drop(&runtime, request, &turns, &question))
            {
                terminal::note(format!(
                    "The context is full. Drop the oldest {oldest} of {} turns, and go on? [y/N]",
                    turns.len()
                ));
                offer = Some((question, oldest));
                continue;
            }
            generation.seed = self.args.sampling.seed_or_random();
            interrupted.store(false, Ordering::Relaxed);
            let answer = request.and_then(|mut request| {
                self.args.sampling.apply(&mut request, generation.clone());
                answer::show(&mut runtime, request, interrupted)
            });
            match answer {
                Ok(answer) => {
                    turns.push([question, Message::Assistant(Turn { text: answer.text, ..Turn::default() })])
                }
                // A refused request or a lost GPU does not end the conversation. A closed terminal does.
                Err(error) if error.is::<minke_runtime::Error>() => terminal::error(&error),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn request(&self, input: &InputProcessor, turns: &[[Message; 2]], question: &Message) -> Result<Request> {
        let messages = turns.as_flattened().iter().chain([question]).cloned();
        Ok(input.chat_request(&self.args.prompt.conversation(messages, input), InputOptions::default())?)
    }

    /// If the prompt leaves no room for an answer, how many of the oldest turns to drop. The remaining turns must then be
    /// prefilled again, so enough are dropped to free half of the context.
    fn turns_to_drop(
        &self,
        runtime: &Runtime,
        request: &Request,
        turns: &[[Message; 2]],
        question: &Message,
    ) -> Option<usize> {
        let context = runtime.engine().context();
        let len = |oldest: usize| {
            self.request(runtime.input(), &turns[oldest..], question)
                .map_or(usize::MAX, |shorter| shorter.tokens().len())
        };
        let helps = request.tokens().len() >= context && len(turns.len()) < context;
        helps.then(|| 1 + Vec::from_iter(1..turns.len()).partition_point(|&oldest| len(oldest) > context / 2))
    }
}

/// The path after `/image`. A terminal adds quotes or backslashes when a file is dropped on it, and no shell expands `~` here.
fn typed_path(text: &str) -> PathBuf {
    let plain = text.trim().trim_matches(['"', '\'']).replace("\\ ", " ");
    plain
        .strip_prefix("~/")
        .zip(std::env::home_dir())
        .map_or(PathBuf::from(&plain), |(rest, home)| home.join(rest))
}

/// The line editor and its history, which is a convenience: no failure to keep it ends a conversation.
struct LineEditor {
    editor: DefaultEditor,
    history: Option<PathBuf>,
}

impl LineEditor {
    fn new(keep_history: bool) -> Result<Self> {
        let mut editor = DefaultEditor::with_config(
            Config::builder().max_history_size(HISTORY_LINES)?.auto_add_history(true).build(),
        )?;
        let folder = files::state_folder().filter(|folder| {
            keep_history && io::stdin().is_terminal() && std::fs::create_dir_all(folder).is_ok()
        });
        let history = folder.map(|folder| folder.join("history"));
        if let Some(path) = &history {
            let _ = editor.load_history(path);
        }
        Ok(Self { editor, history })
    }

    /// `None` at the end of the input. Ctrl-C clears the line.
    fn next(&mut self) -> Result<Option<String>> {
        let line = match self.editor.readline(if io::stdin().is_terminal() { "> " } else { "" }) {
            Ok(line) => line,
            Err(ReadlineError::Interrupted) => String::new(),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => anyhow::bail!("cannot read a line ({error}); type or pipe UTF-8 text"),
        };
        if let Some(path) = &self.history {
            let _ = self.editor.append_history(path);
        }
        Ok(Some(line.trim_start_matches('\u{feff}').to_owned()))
    }
}
