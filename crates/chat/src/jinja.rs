//! Hugging Face chat templates, rendered as `transformers` renders them.

use std::collections::HashSet;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};
use minke_formats::Checkpoint;
use minke_tokenizer::Tokenizer;

use crate::{Conversation, Ending, Error, Message, Prompt, Reasoning, Result, Turn};

/// The start of Unicode's private use planes, from which a marker character is chosen that no message has.
const FIRST_MARK: char = '\u{f0000}';
/// Instructions that a template may run. It comes with a downloaded file, and must not hang the program.
const FUEL: u64 = 20_000_000;

/// Replaces a message's text, on both sides of the message's index, to find out what a template does with the message.
const PROBE: &str = "qzprobeqz";

/// The source of a checkpoint's chat template, if it has one.
pub fn checkpoint_template(checkpoint: &Checkpoint) -> Result<Option<String>> {
    let settings = checkpoint.sidecar_keys("tokenizer_config.json")?;
    // Either one template, or a list of named ones.
    let listed = settings.raw("chat_template").and_then(|value| match value.as_array() {
        Some(named) => named.iter().find(|item| item["name"] == "default")?["template"].as_str(),
        None => value.as_str(),
    });
    let in_gguf = checkpoint.config().optional("tokenizer.chat_template")?;
    Ok(checkpoint.sidecar("chat_template.jinja").or(listed).or(in_gguf).map(str::to_owned))
}

/// The stop tokens that a checkpoint's tokenizer and chat template imply, which its config may not list. `source` replaces
/// the checkpoint's template.
pub fn end_of_turn_tokens(source: Option<&str>, checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Vec<u32> {
    // An error in the tokenizer's config or in the template is reported later, when a prompt needs it.
    let settings = checkpoint.sidecar_keys("tokenizer_config.json").unwrap_or_default();
    let by_template =
        Jinja::new(source, checkpoint, tokenizer).ok().and_then(|jinja| jinja.end_of_turn(tokenizer));
    by_template.into_iter().chain(tokenizer.control_for(&settings, "eos_token")).collect()
}

/// A compiled chat template.
pub struct Jinja {
    environment: Environment<'static>,
}

impl Jinja {
    /// Compiles `source`, or without one, the checkpoint's own template.
    pub fn new(source: Option<&str>, checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Result<Self> {
        let keys = checkpoint.config();
        let settings = checkpoint.sidecar_keys("tokenizer_config.json")?;
        let built_in = checkpoint_template(checkpoint)?;
        let source =
            source.or(built_in.as_deref()).ok_or_else(|| Error::NoTemplate(checkpoint.name().to_owned()))?;

        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failure)?,
        );
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<Value, minijinja::Error> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        for name in ["bos_token", "eos_token"] {
            let spelled = settings.raw(name).and_then(|token| token.get("content").unwrap_or(token).as_str());
            let by_id = keys.optional(&format!("tokenizer.ggml.{name}_id"))?.map(|id| tokenizer.bytes(id));
            let by_id = String::from_utf8_lossy(&by_id.unwrap_or_default()).into_owned();
            environment.add_global(name, spelled.map_or(by_id, str::to_owned));
        }
        // Line endings are normalized, as Python's Jinja does.
        environment.add_template_owned("chat", source.replace("\r\n", "\n")).map_err(failure)?;
        Ok(Self { environment })
    }

    /// Renders a prompt. A template returns one string, so control tokens that messages spell are broken up by a marker
    /// character while it runs. Those that are still whole afterwards are the template's.
    pub(crate) fn render(&self, conversation: &Conversation, tokenizer: &Tokenizer) -> Result<Prompt> {
        if conversation.mentions_tools() {
            return Err(Error::NoTools);
        }
        let mut messages: Vec<_> = conversation.messages.iter().map(role_and_text).collect();
        let begun =
            messages.pop_if(|(role, _)| *role == "assistant" && conversation.ending == Ending::Continued);
        let private: HashSet<_> =
            messages.iter().flat_map(|(_, text)| text.chars()).filter(|&c| c >= FIRST_MARK).collect();
        let mark = (FIRST_MARK..=char::MAX).find(|mark| !private.contains(mark));
        let mark =
            mark.ok_or_else(|| Error::Template("the messages use every private character".to_owned()))?;
        let is_open = conversation.ending != Ending::Closed;
        let thinks = conversation.reasoning != Reasoning::Off;
        // Many templates have a place for only one system message.
        let instructions =
            Vec::from_iter(messages.iter().filter(|(role, _)| *role == "system").map(|(_, text)| *text));
        let merged = instructions.join("\n\n");
        if instructions.len() > 1 && self.check_kept(&messages, is_open, thinks).is_err() {
            messages.retain(|(role, _)| *role != "system");
            messages.insert(0, ("system", &merged));
        }
        let marked = messages.iter().map(|&(role, text)| (role, break_control_tokens(text, mark, tokenizer)));
        let marked = self.run(marked, is_open, thinks)?;
        self.check_kept(&messages, is_open, thinks)?;

        let mut prompt = Prompt::default();
        let mut done = 0;
        for control in tokenizer.find_controls(&marked) {
            prompt.text.extend(marked[done..control.start].split(mark));
            prompt.push_control(&marked[control.clone()]);
            done = control.end;
        }
        prompt.text.extend(marked[done..].split(mark).chain(begun.map(|(_, text)| text)));

        // Each earlier answer is located by its text, and the control token right after it.
        let mut ends = prompt.controls.iter().map(|control| control.start);
        let find = |turn: &Turn| {
            let text = turn.text.trim();
            let mut later = ends.clone();
            let found = later.find_map(|end| {
                let before = &prompt.text[..end];
                let start = before.strip_suffix(&turn.text).or_else(|| before.strip_suffix(text))?.len();
                Some(start..end)
            });
            found.filter(|_| !text.is_empty()).inspect(|_| ends = later)
        };
        let turns = conversation.turns().map(find).collect();
        Ok(Prompt { turns, ..prompt })
    }

    /// The control token that the template puts after an answer. A model is trained to end with it, whatever its config says.
    fn end_of_turn(&self, tokenizer: &Tokenizer) -> Option<u32> {
        let exchange = [("user", "Hi".to_owned()), ("assistant", PROBE.to_owned())];
        let text = self.run(exchange.into_iter(), false, false).ok()?;
        let after = text.rsplit_once(PROBE)?.1.trim_start();
        let first = tokenizer.find_controls(after).into_iter().next().filter(|control| control.start == 0)?;
        tokenizer.control(&after[first])
    }

    fn run<'a>(
        &self,
        messages: impl Iterator<Item = (&'a str, String)>,
        is_open: bool,
        thinks: bool,
    ) -> Result<String> {
        let variables = context! {
            messages => messages.map(|(role, content)| context! { role, content }).collect::<Value>(),
            add_generation_prompt => is_open,
            enable_thinking => thinks,
        };
        self.environment.get_template("chat").and_then(|chat| chat.render(variables)).map_err(failure)
    }

    /// Fails if the template leaves out a message that has text. It may well change the text, so it is given probes.
    fn check_kept(&self, messages: &[(&str, &str)], is_open: bool, thinks: bool) -> Result<()> {
        let probes =
            messages.iter().enumerate().map(|(index, &(role, _))| (role, format!("{PROBE}{index}{PROBE}")));
        // A template that insists on some form of text cannot be probed.
        let Ok(rendered) = self.run(probes, is_open, thinks) else { return Ok(()) };
        let rendered = rendered.to_lowercase();
        let kept: HashSet<usize> = rendered.split(PROBE).filter_map(|between| between.parse().ok()).collect();
        let is_dropped =
            |(index, (_, text)): &(usize, &(&str, &str))| !text.is_empty() && !kept.contains(index);
        match messages.iter().enumerate().find(is_dropped) {
            Some((index, (role, _))) => Err(Error::Template(format!(
                "it leaves out message {} of {}, whose role is {role}",
                index + 1,
                messages.len()
            ))),
            None => Ok(()),
        }
    }
}

fn role_and_text(message: &Message) -> (&'static str, &str) {
    match message {
        Message::System(text) | Message::SystemWithTools(text, _) | Message::Reminder(text) => {
            ("system", text)
        }
        Message::User(content) => ("user", content.as_text().unwrap_or_default()),
        Message::Assistant(turn) => ("assistant", &turn.text),
        Message::Result { content, .. } => ("tool", content.as_text().unwrap_or_default()),
    }
}

/// Puts `mark` between all the characters of each control token, which also breaks any that overlaps it.
fn break_control_tokens(text: &str, mark: char, tokenizer: &Tokenizer) -> String {
    let mut result = String::new();
    let mut done = 0;
    for control in tokenizer.find_controls(text) {
        result += &text[done..control.start];
        result.extend(text[control.clone()].chars().flat_map(|c| [c, mark]));
        done = control.end;
    }
    result + &text[done..]
}

fn failure(error: minijinja::Error) -> Error {
    Error::Template(error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}
