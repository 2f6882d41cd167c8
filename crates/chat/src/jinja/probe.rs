//! Finds out what a template does, by rendering probes: messages whose text is a word that can be found again.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::messages::{Entry, EntryCall, tool};
use super::run::Runner;
use super::sentinels::Rendered;
use crate::calls::{GRANITE_TOOL_CALL, TOOL_CALL};
use crate::parser::Tags;
use crate::{CallFormat, Error, Prompt, Result, Spelling};

const PROBE: &str = "qzprobeqz";
const TOOL: &str = "qztool";
const KEY: &str = "qzkey";
const VALUE: &str = "qzvalue";

/// How a template writes the probe's call in each format, without white space.
const CALLS: [(&str, CallFormat); 10] = [
    (r#"<tool_call>{"name":"qztool","arguments":{"qzkey":"qzvalue"}}</tool_call>"#, CallFormat::Hermes),
    (
        "<tool_call><function=qztool><parameter=qzkey>qzvalue</parameter></function></tool_call>",
        CallFormat::Qwen3Coder,
    ),
    (r#"<|end_header_id|>{"name":"qztool","parameters":{"qzkey":"qzvalue"}}"#, CallFormat::Llama3),
    (r#"<|python_tag|>{"name":"qztool","parameters":{"qzkey":"qzvalue"}}"#, CallFormat::Llama3),
    (r#"[TOOL_CALLS][{"name":"qztool","arguments":{"qzkey":"qzvalue"}"#, CallFormat::MistralList),
    ("[TOOL_CALLS]qztool[ARGS]{", CallFormat::Mistral),
    ("[TOOL_CALLS]qztool[CALL_ID]", CallFormat::Mistral),
    ("<|end_of_role|><|tool_call|>[{", CallFormat::Granite),
    (r#"<｜DSML｜tool_calls><｜DSML｜invokename="qztool">"#, CallFormat::Dsml(Spelling::V4)),
    (r#"<｜DSML｜calls><｜DSML｜invokename="qztool">"#, CallFormat::Dsml(Spelling::V41)),
];

/// What a template, and so its model, does with tools and reasoning.
pub(super) struct Capabilities {
    /// `None` if the template describes no tools, or if minke lacks its format of calls.
    pub call_format: Option<CallFormat>,
    /// If the template ignores `tool_calls`, the marker with which earlier calls are written into a message's content.
    pub marker_in_content: Option<&'static str>,
    pub result_role: &'static str,
    pub tags: Option<Tags>,
    /// Whether earlier reasoning must be a `thinking` block of a message's content, as for Mistral's models.
    pub takes_thinking_blocks: bool,
}

impl Capabilities {
    pub const PLAIN: Self = Self {
        call_format: None,
        marker_in_content: None,
        result_role: "tool",
        tags: None,
        takes_thinking_blocks: false,
    };

    /// The capabilities of the template that `runner` runs, and that has been compiled from `source`.
    pub fn of(source: &str, runner: &Runner) -> Self {
        let has_token = |tags: &Tags| runner.tokenizer.control(tags.open).is_some();
        let tags =
            Tags::KNOWN.into_iter().find(|tags| source.contains(tags.open) || source.contains(tags.close));
        let tags = tags.or(Tags::KNOWN.into_iter().find(has_token));
        let shows_reasoning = |takes_thinking_blocks| {
            let capabilities = &Self { takes_thinking_blocks, ..Self::PLAIN };
            let runner = Runner { capabilities, variables: runner.variables.clone(), ..*runner };
            let answer = Entry { reasoning: VALUE.to_owned(), ..Entry::new("assistant", PROBE) };
            let rendered = runner.run(&[Entry::new("user", PROBE), answer], &[], false).ok();
            let text =
                String::from_iter(rendered.iter().flat_map(|rendered| rendered.text.split_whitespace()));
            tags.is_some_and(|tags| text.contains(&format!("{}{VALUE}", tags.open)))
        };
        let takes_thinking_blocks = !shows_reasoning(false) && shows_reasoning(true);
        let plain = Self { tags, takes_thinking_blocks, ..Self::PLAIN };

        let compact = |entries: &[Entry]| {
            let rendered = runner.run(entries, &[probe_tool()], true).ok()?;
            Some(String::from_iter(rendered.text.split_whitespace()))
        };
        let question = Entry::new("user", PROBE);
        let Some(described) = compact(std::slice::from_ref(&question)).filter(|text| text.contains(TOOL))
        else {
            return plain;
        };
        let call = Entry { calls: vec![probe_call("probe0001")], ..Entry::new("assistant", "") };
        let result = Entry { answers: Some(probe_call("probe0001")), ..Entry::new("tool", PROBE) };
        let Some(called) = compact(&[question, call, result]) else { return plain };
        if called.contains(VALUE) {
            let call_format =
                CALLS.into_iter().find(|(call, _)| called.contains(call)).map(|(_, format)| format);
            return Self { call_format, ..plain };
        }

        // The template ignores calls, so only its instructions show their format.
        if described.contains("<|start_of_role|>") && source.contains(GRANITE_TOOL_CALL) {
            // Granite 3.1 and 3.2 list tools under the role `tools`, and write the marker as text. 3.0 and 3.3 use its token.
            let marker = if described.contains("available_tools") { GRANITE_TOOL_CALL } else { TOOL_CALL };
            let call_format = Some(CallFormat::Granite);
            Self { call_format, marker_in_content: Some(marker), result_role: "tool_response", ..plain }
        } else if described.contains(r#"<tool_call>{"name":"#) {
            Self { call_format: Some(CallFormat::Hermes), marker_in_content: Some(TOOL_CALL), ..plain }
        } else {
            plain
        }
    }
}

fn probe_tool() -> Value {
    let properties = json!({ KEY: { "type": "string", "description": "A word" } });
    tool(TOOL, "A tool", &json!({ "type": "object", "properties": properties, "required": [KEY] }))
}

fn probe_call(id: &str) -> EntryCall {
    EntryCall {
        id: id.to_owned(),
        name: TOOL.to_owned(),
        arguments: Map::from_iter([(KEY.to_owned(), VALUE.into())]),
    }
}

impl Runner<'_> {
    /// The control token that the template puts after an answer. A model is trained to end with it, whatever its config says.
    pub fn end_of_turn(&self) -> Option<u32> {
        let rendered =
            self.run(&[Entry::new("user", "Hi"), Entry::new("assistant", PROBE)], &[], false).ok()?;
        let after = rendered.text.rsplit_once(PROBE)?.1.trim_start();
        let first =
            self.tokenizer.find_controls(after).into_iter().next().filter(|control| control.start == 0)?;
        self.tokenizer.control(&after[first])
    }

    /// The text that `add_generation_prompt` appends.
    pub fn generation_prompt(&self) -> Option<String> {
        let [closed, open] =
            [false, true].map(|is_open| self.run(&[Entry::new("user", PROBE)], &[], is_open).ok());
        open?.text.strip_prefix(&closed?.text).map(str::to_owned)
    }

    /// The prompt for one question.
    pub fn question(&self) -> Option<Rendered> {
        self.run(&[Entry::new("user", PROBE)], &[], true).ok()
    }

    /// What the template writes between the generation prompt and the first word of an answer that starts with the white `space`.
    pub fn lead_in(&self, space: &str) -> Option<Prompt> {
        let question = self.question()?.text;
        let answer = Entry::new("assistant", &format!("{space}{VALUE}"));
        let Rendered { text, controls } = self.run(&[Entry::new("user", PROBE), answer], &[], false).ok()?;
        let len = text.strip_prefix(&question)?.find(VALUE)?;
        let controls = controls.into_iter().map(|(control, _)| control).collect();
        let mut answered = Prompt { text, controls, ..Prompt::default() };
        Some(answered.splice(question.len()..question.len() + len, Prompt::default()))
    }

    /// Renders a conversation's skeleton: the same messages with probes for all that users wrote. A probe has its message's index.
    /// `None` for a template that insists on some form of text.
    pub fn skeleton(&self, entries: &[Entry], tool_count: usize, is_open: bool) -> Option<Rendered> {
        let probe = |(index, entry): (usize, &Entry)| {
            let word = |text: &str, word: String| if text.is_empty() { String::new() } else { word };
            Entry {
                role: entry.role,
                content: word(&entry.content, format!("{PROBE}{index}{PROBE}")),
                reasoning: word(&entry.reasoning, VALUE.to_owned()),
                calls: entry.calls.iter().map(|_| probe_call("probe0001")).collect(),
                answers: entry.answers.as_ref().map(|_| probe_call("probe0001")),
            }
        };
        let probes = Vec::from_iter(entries.iter().enumerate().map(probe));
        self.run(&probes, &vec![probe_tool(); tool_count], is_open).ok()
    }
}

/// A request's variable with probes for its text. Only the keys that the template's `source` looks up are kept.
pub(super) fn with_probes(value: &Value, source: &str) -> Value {
    let member = |(index, (key, value)): (usize, (&String, &Value))| {
        let lookups = [format!(".{key}"), format!("['{key}']"), format!("[\"{key}\"]")];
        let is_looked_up = lookups.iter().any(|lookup| source.contains(lookup));
        (if is_looked_up { key.clone() } else { format!("{KEY}{index}") }, with_probes(value, source))
    };
    match value {
        Value::String(text) if !text.is_empty() => VALUE.into(),
        Value::Array(items) => items.iter().map(|item| with_probes(item, source)).collect(),
        Value::Object(map) => Value::Object(map.iter().enumerate().map(member).collect()),
        _ => value.clone(),
    }
}

/// Fails if a conversation's skeleton lacks a message that has text. Many templates drop the text next to a call, as in training.
pub(super) fn check_kept(entries: &[Entry], skeleton: &Rendered) -> Result<()> {
    let text = skeleton.text.to_lowercase();
    let kept: HashSet<usize> = text.split(PROBE).filter_map(|between| between.parse().ok()).collect();
    let is_dropped = |(index, entry): &(usize, &Entry)| {
        !entry.content.is_empty() && entry.calls.is_empty() && !kept.contains(index)
    };
    match entries.iter().enumerate().find(is_dropped) {
        Some((index, Entry { role, .. })) => Err(Error::Template(format!(
            "it leaves out message {} of {}, whose role is {role}",
            index + 1,
            entries.len()
        ))),
        None => Ok(()),
    }
}
