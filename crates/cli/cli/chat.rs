use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use super::args::{DeviceArgs, ModelArgs, PromptArgs, SamplingArgs};
use super::{interrupt, load, terminal};
use crate::Message;

const HELP: &str = "Ctrl-C stops an answer, /clear starts a new conversation, and /exit or Ctrl-D leaves.";
const HISTORY_LINES: usize = 1000;

#[derive(clap::Args)]
pub struct Chat {
    /// Neither read nor save the history of typed lines
    #[arg(long)]
    no_history: bool,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    prompt: PromptArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

impl Chat {
    pub fn run(self) -> Result<()> {
        let model = self.prompt.open(&self.model)?;
        let info = model.model.info();
        let (generation, options) = (self.sampling.generation(info)?, self.device.options(info, None)?);
        // A template that cannot work should not wait for the weights to say so.
        model.prompts.chat(&self.prompt.asking("?".to_owned()), self.prompt.reasoning())?;
        let mut session = load::session(model, &options, None)?;

        let mut lines = Lines::new(!self.no_history)?;
        let interrupted = interrupt::catch();
        terminal::note(HELP);
        let mut messages = self.prompt.opening();
        while let Some(line) = lines.next()? {
            match line.trim() {
                "" => {}
                "/exit" | "/quit" | "/bye" => break,
                "/help" => terminal::note(HELP),
                "/clear" => messages = self.prompt.opening(),
                _ => {
                    interrupted.store(false, Ordering::Relaxed);
                    messages.push(Message::user(line));
                    let prompt = session.prompt(&messages, self.prompt.reasoning());
                    match prompt.and_then(|prompt| session.answer(prompt, generation)) {
                        Ok(answer) => messages.push(Message::assistant(terminal::stream(
                            answer,
                            &generation,
                            interrupted,
                        )?)),
                        Err(error) => {
                            messages.pop();
                            terminal::note(format!("error: {error}, or start again with /clear"));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// The line editor and its history, which is a convenience: no failure to keep it ends a conversation.
struct Lines {
    editor: DefaultEditor,
    history: Option<PathBuf>,
}

impl Lines {
    fn new(keep_history: bool) -> Result<Self> {
        let mut editor = DefaultEditor::with_config(
            Config::builder().max_history_size(HISTORY_LINES)?.auto_add_history(true).build(),
        )?;
        let state = std::env::var_os("XDG_STATE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let folder = state
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
            .map(|state| state.join("minke"));
        let folder = folder.filter(|folder| {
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
