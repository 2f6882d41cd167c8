//! Hugging Face chat templates, rendered as `transformers` renders them.

mod environment;
mod marks;
mod messages;
mod probe;
mod run;
mod sources;
mod tojson;
mod turns;

use std::sync::Arc;

use jiff::civil::DateTime;
use minijinja::Value;
use minke_formats::Checkpoint;
use minke_tokenizer::Tokenizer;
use serde_json::{Map, Value as Json};

use self::environment::{Program, strftime_now};
use self::marks::{Rendered, as_trusted};
use self::messages::Entry;
use self::probe::{Traits, check_kept};
use self::run::{Runner, failure, keyword_arguments};
pub use self::sources::TemplateSources;
use crate::numbers::Placeholders;
use crate::parser::Tags;
use crate::{CallFormat, Conversation, Ending, Error, Message, Prompt, Reasoning, Result, Turn};

/// Tells the local date and time, for a template's `strftime_now`.
pub type Clock = Arc<dyn Fn() -> DateTime + Send + Sync>;

/// What a chat template gets beside a model's files.
#[derive(Clone, Default)]
pub struct JinjaOptions {
    /// The source of a template to use in place of the checkpoint's.
    pub source: Option<String>,
    /// Variables for every conversation: the defaults of `chat_template_kwargs`.
    pub kwargs: Map<String, Json>,
    /// Without a clock, `strftime_now` is undefined.
    pub clock: Option<Clock>,
}

/// A model's compiled chat templates.
pub struct Jinja {
    default: Named,
    tool_use: Option<Named>,
    /// The special tokens, and the default keyword arguments.
    variables: Vec<(String, Value)>,
    clock: Option<Clock>,
    end_of_turn: Option<u32>,
}

/// One of a model's templates.
struct Named {
    source: String,
    program: Program,
    traits: Traits,
}

impl Named {
    fn compile(source: String, tokenizer: &Tokenizer) -> Result<Self> {
        let program = Program::compile(&as_trusted(&source, tokenizer)).map_err(failure)?;
        Ok(Self { source, program, traits: Traits::PLAIN })
    }
}

impl Jinja {
    /// Compiles a checkpoint's templates, and finds out how they have tools called.
    pub fn new(options: JinjaOptions, checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Result<Self> {
        let sources = match options.source {
            Some(source) => TemplateSources { default: Some(source), tool_use: None },
            None => TemplateSources::of(checkpoint)?,
        };
        let default = sources.default.ok_or_else(|| Error::NoTemplate(checkpoint.name().to_owned()))?;
        let mut variables = vec![("documents".to_owned(), Value::from(()))];
        for (name, spelling) in sources::special_tokens(checkpoint, tokenizer)? {
            variables.push((name.to_owned(), as_trusted(&spelling, tokenizer).into()));
        }
        variables.extend(keyword_arguments(&options.kwargs, tokenizer)?);
        let mut jinja = Self {
            default: Named::compile(default, tokenizer)?,
            tool_use: sources.tool_use.map(|source| Named::compile(source, tokenizer)).transpose()?,
            variables,
            clock: options.clock,
            end_of_turn: None,
        };

        let traits = |named: &Named| Traits::of(&named.source, &jinja.runner(named, false, tokenizer));
        let default_traits = traits(&jinja.default);
        let tool_use_traits = jinja.tool_use.as_ref().map(traits);
        jinja.end_of_turn = jinja.runner(&jinja.default, false, tokenizer).end_of_turn();
        jinja.default.traits = default_traits;
        if let Some((named, traits)) = jinja.tool_use.as_mut().zip(tool_use_traits) {
            named.traits = traits;
        }
        Ok(jinja)
    }

    /// The control token that the template puts after an answer. A model is trained to end with it, whatever its config says.
    pub fn end_of_turn(&self) -> Option<u32> {
        self.end_of_turn
    }

    /// Whether the model has tags for its reasoning.
    pub fn has_reasoning(&self) -> bool {
        self.default.traits.tags.is_some()
    }

    /// Whether a template may use the variable of this name.
    pub fn mentions(&self, variable: &str) -> bool {
        self.tool_use.iter().chain([&self.default]).any(|named| named.source.contains(variable))
    }

    pub(crate) fn call_format(&self) -> Option<CallFormat> {
        self.for_tools().traits.call_format
    }

    fn for_tools(&self) -> &Named {
        self.tool_use.as_ref().unwrap_or(&self.default)
    }

    fn runner<'a>(&self, named: &'a Named, thinks: bool, tokenizer: &'a Tokenizer) -> Runner<'a> {
        let mut variables = self.variables.clone();
        variables.push(("enable_thinking".to_owned(), thinks.into()));
        // Some templates call the switch so. Others add a long instruction for it, which a user has to ask for.
        variables.extend((!thinks).then(|| ("thinking".to_owned(), false.into())));
        variables.extend(self.clock.as_ref().map(|clock| ("strftime_now".to_owned(), strftime_now(clock()))));
        Runner { program: &named.program, traits: &named.traits, tokenizer, variables }
    }

    pub(crate) fn render(&self, conversation: &Conversation, tokenizer: &Tokenizer) -> Result<Prompt> {
        let has_tools = conversation.mentions_tools();
        let named = if has_tools { self.for_tools() } else { &self.default };
        let traits = &named.traits;
        if has_tools && traits.call_format.is_none() {
            return Err(Error::NoTools);
        }
        let (earlier, begun) = split_begun(conversation);
        let is_open = conversation.ending != Ending::Closed;
        // An answer whose text has been begun has no reasoning left to do.
        let thinks = match begun {
            Some(turn) if !turn.reasoning.is_empty() => true,
            Some(turn) if !turn.text.is_empty() => false,
            _ => conversation.reasoning != Reasoning::Off,
        };
        let runner = self.runner(named, thinks, tokenizer).with(&conversation.template_kwargs)?;

        let mut placeholders = Placeholders::new();
        let tools = messages::tools(conversation, traits.call_format);
        let entries = messages::entries(earlier, traits, &mut placeholders);
        let (entries, skeleton) = place_instructions(entries, !tools.is_empty(), is_open, &runner);
        let mut marked = String::new();
        placeholders.restore(&runner.run_marked(&entries, &tools, is_open)?, &mut marked);
        if let Some(skeleton) = &skeleton {
            check_kept(&entries, skeleton)?;
        }
        // The request's variables are users' text too, so only its switches may decide what the template builds.
        let is_switch = |value: &Json| value.is_boolean() || value.is_number();
        let mut bare_skeleton = None;
        if !conversation.template_kwargs.values().all(is_switch) {
            let mut switches = conversation.template_kwargs.clone();
            switches.retain(|_, value| is_switch(value));
            let bare_runner = self.runner(named, thinks, tokenizer).with(&switches)?;
            bare_skeleton = bare_runner.skeleton(&entries, !tools.is_empty(), is_open);
        }
        let mut prompt =
            trusted_prompt(Rendered::read(&marked, tokenizer), bare_skeleton.as_ref().or(skeleton.as_ref()));
        prompt.call_format = traits.call_format.unwrap_or_default();

        let turns = Vec::from_iter(conversation.turns());
        let turns = &turns[..turns.len() - usize::from(begun.is_some())];
        if !turns.is_empty() {
            let generation_prompt = runner.generation_prompt().unwrap_or_default();
            prompt.turns = turns::locate(turns, &prompt, &generation_prompt, self.end_of_turn, tokenizer);
        }

        let begun = begun.cloned().unwrap_or_default();
        if let Some(tags) = traits.tags.filter(|_| is_open) {
            // A message can end with the tag too.
            let ends_with_tag = |text: &str| text.trim_end().ends_with(tags.open);
            let is_quoted = entries.last().is_some_and(|last| ends_with_tag(&last.content))
                && !skeleton.is_some_and(|skeleton| ends_with_tag(&skeleton.text));
            prompt.is_within_tags = prompt.ends_with(tags.open) && !is_quoted;
            begin_reasoning(&mut prompt, &begun, thinks, tags, tokenizer);
        }
        prompt.text += &begun.text;
        Ok(prompt)
    }
}

/// The messages that the template renders, and the answer that the model is to continue, if there is one.
fn split_begun(conversation: &Conversation) -> (&[Message], Option<&Turn>) {
    match (conversation.messages.split_last(), conversation.ending) {
        (Some((Message::Assistant(turn), earlier)), Ending::Continued) if turn.calls.is_empty() => {
            (earlier, Some(turn))
        }
        _ => (&conversation.messages, None),
    }
}

/// Moves system messages to where the template keeps them, if it would lose one. Returns the messages, and their skeleton.
fn place_instructions(
    mut entries: Vec<Entry>,
    has_tools: bool,
    is_open: bool,
    runner: &Runner,
) -> (Vec<Entry>, Option<Rendered>) {
    let is_system = |entry: &Entry| entry.role == "system";
    let drops = |entries: &[Entry], skeleton: &Option<Rendered>| {
        skeleton.as_ref().is_some_and(|skeleton| check_kept(entries, skeleton).is_err())
    };
    let mut skeleton = runner.skeleton(&entries, has_tools, is_open);
    // Many templates have a place for only one system message, and drop or refuse a later one.
    if entries.iter().skip(1).any(is_system) && (skeleton.is_none() || drops(&entries, &skeleton)) {
        let instructions =
            Vec::from_iter(entries.extract_if(.., |entry| is_system(entry)).map(|entry| entry.content));
        entries.insert(0, Entry::new("system", &instructions.join("\n\n")));
        skeleton = runner.skeleton(&entries, has_tools, is_open);
    }
    // Mistral's older templates put it before the last message if that is the user's, and so lose it after a tool's result.
    if runner.traits.call_format == Some(CallFormat::MistralList)
        && entries.first().is_some_and(is_system)
        && drops(&entries, &skeleton)
        && let Some(last_user) = entries.iter().rposition(|entry| entry.role == "user")
    {
        entries[last_user].content = format!("{}\n\n{}", entries[0].content, entries[last_user].content);
        entries.remove(0);
        skeleton = runner.skeleton(&entries, has_tools, is_open);
    }
    (entries, skeleton)
}

/// The prompt, with the control tokens that the template's source spells or that it also builds in the skeleton.
fn trusted_prompt(rendered: Rendered, skeleton: Option<&Rendered>) -> Prompt {
    let Rendered { text, controls } = rendered;
    let built = skeleton.map(Rendered::built_controls);
    let counts = |spelling: &str| built.as_ref().is_none_or(|built| built.contains(spelling));
    let controls =
        controls.into_iter().filter(|(control, is_trusted)| *is_trusted || counts(&text[control.clone()]));
    let controls = controls.map(|(control, _)| control).collect();
    Prompt { text, controls, ..Prompt::default() }
}

/// Appends the reasoning of an answer that has been begun. Closes the reasoning if none is wanted, or if text follows.
fn begin_reasoning(prompt: &mut Prompt, begun: &Turn, thinks: bool, tags: Tags, tokenizer: &Tokenizer) {
    if !begun.reasoning.is_empty() && !prompt.is_within_tags {
        prompt.push_tag(tags.open, tokenizer);
        prompt.text.push('\n');
        prompt.is_within_tags = true;
    }
    prompt.text += &begun.reasoning;
    if prompt.is_within_tags && (!thinks || !begun.text.is_empty()) {
        prompt.text.push('\n');
        prompt.push_tag(tags.close, tokenizer);
        prompt.text += "\n\n";
        prompt.is_within_tags = false;
    }
    prompt.tags = begun.text.is_empty().then_some(tags);
}
