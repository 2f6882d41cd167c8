//! The parser of DSML: reads DeepSeek's markup for tool calls into JSON as it arrives.
//!
//! ```text
//! <｜DSML｜tool_calls>
//! <｜DSML｜invoke name="read">
//! <｜DSML｜parameter name="path" string="true">a.txt</｜DSML｜parameter>
//! <｜DSML｜parameter name="lines" string="false">[1, 9]</｜DSML｜parameter>
//! </｜DSML｜invoke>
//! </｜DSML｜tool_calls>
//! ```
//!
//! That is V4's spelling. V4.1 has `<｜DSML｜ calls>`, `<｜DSML｜ invoke` and `<｜DSML｜ parameter`.
//!
//! Tags are found in the text: only `｜DSML｜` is a token of its own, and `>` merges with what follows.

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Part, add, escaped};
use crate::stops::release;

pub(crate) const MARK: &str = "｜DSML｜";
pub(crate) const OPENER: &str = "<｜DSML｜";
pub(crate) const CLOSER: &str = "</｜DSML｜";
/// The strings that start a block of calls. The line breaks before a block belong to it.
const STARTS: [&str; 4] = ["\n\n<｜DSML｜", "\n<｜DSML｜", OPENER, CLOSER];
const MAX_TAG_BYTES: usize = 4096;

/// The names of DSML's tags, as they follow `｜DSML｜`. They differ between V4 and V4.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spelling {
    pub(crate) calls: &'static str,
    pub(crate) invoke: &'static str,
    pub(crate) parameter: &'static str,
    pub(crate) value_end: &'static str,
    /// The separator between a namespace and a tool's name.
    separator: &'static str,
}

impl Spelling {
    /// The name by which the model knows a tool of a namespace.
    pub fn qualified(self, namespace: Option<&str>, name: &str) -> String {
        namespace.map_or_else(|| name.to_owned(), |namespace| [namespace, self.separator, name].concat())
    }

    pub(crate) const V4: Self = Self {
        calls: "tool_calls",
        invoke: "invoke",
        parameter: "parameter",
        value_end: "</｜DSML｜parameter>",
        separator: "__",
    };

    pub(crate) const V41: Self = Self {
        calls: " calls",
        invoke: " invoke",
        parameter: " parameter",
        value_end: "</｜DSML｜ parameter>",
        separator: "::",
    };
}

impl Default for Spelling {
    /// V4's tag names.
    fn default() -> Self {
        Self::V4
    }
}

#[derive(Clone, Debug, Default)]
enum State {
    #[default]
    Outside,
    /// Between the tags of a block, where anything but a tag is skipped.
    Between,
    /// In the value of a string parameter.
    Text,
    /// In the JSON value of any other parameter. Within the JSON's strings, an end tag counts as text.
    Json { value: String, quoted: bool, escaped: bool },
    /// The markup is malformed, and all that follows is ignored.
    Broken,
}

#[derive(Clone, Debug)]
pub(crate) struct DsmlParser {
    tools: Vec<String>,
    spelling: Spelling,
    state: State,
    /// Text that is held back because it may turn out to be a tag.
    held: String,
    /// The number of parameters so far, while a call is open.
    open: Option<usize>,
    /// The number of complete calls.
    pub finished: usize,
}

impl DsmlParser {
    pub fn new(tools: Vec<String>, spelling: Spelling) -> Self {
        Self { tools, spelling, state: State::Outside, held: String::new(), open: None, finished: 0 }
    }

    pub fn is_outside(&self) -> bool {
        matches!(self.state, State::Outside)
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.state, State::Broken)
    }

    /// Parses more text. It goes one character at a time, so the result does not depend on how the text is divided.
    pub fn push(&mut self, text: &str) -> Vec<Part> {
        let mut parts = Vec::new();
        for next in text.chars() {
            self.held.push(next);
            if self.advance(&mut parts).is_none() {
                self.state = State::Broken;
            }
        }
        parts
    }

    /// Ends the input, and returns held-back text that was no tag. A block may lack its own end tag; any other truncation is
    /// an error.
    pub fn finish(&mut self) -> Vec<Part> {
        let held = std::mem::take(&mut self.held);
        match self.state {
            State::Outside if !held.contains("｜D") => {
                return Vec::from_iter((!held.is_empty()).then_some(Part::Outside(held)));
            }
            State::Between if self.open.is_none() && self.finished > 0 && !held.starts_with(OPENER) => {}
            _ => self.state = State::Broken,
        }
        Vec::new()
    }

    /// Consumes as much of `held` as can be decided. `None` if the markup is malformed.
    fn advance(&mut self, parts: &mut Vec<Part>) -> Option<()> {
        let value_end = self.spelling.value_end;
        match &mut self.state {
            State::Outside if STARTS.contains(&self.held.as_str()) => {
                self.held = self.held.trim_start().to_owned();
                self.state = State::Between;
            }
            State::Outside => add(parts, Part::Outside(release(&mut self.held, &STARTS))),
            State::Between if self.held.starts_with(OPENER) || self.held.starts_with(CLOSER) => {
                if self.held.ends_with('>') && self.held.matches('"').count().is_multiple_of(2) {
                    let tag = std::mem::take(&mut self.held);
                    self.tag(&tag, parts)?;
                }
                return (self.held.len() < MAX_TAG_BYTES).then_some(());
            }
            State::Between => drop(release(&mut self.held, &[OPENER, CLOSER])),
            State::Text if self.held == value_end => {
                add(parts, Part::Arguments("\"".to_owned()));
                self.state = State::Between;
                self.held.clear();
            }
            State::Text => add(parts, Part::Arguments(escaped(&release(&mut self.held, &[value_end])))),
            State::Json { value, .. } if self.held == value_end => {
                serde_json::from_str::<IgnoredAny>(value).ok()?;
                self.state = State::Between;
                self.held.clear();
            }
            State::Json { quoted: false, .. } if self.held.starts_with('<') => {
                return value_end.starts_with(&self.held).then_some(());
            }
            State::Json { value, quoted, escaped } => {
                *quoted ^= self.held == "\"" && !*escaped;
                *escaped = self.held == "\\" && !*escaped;
                *value += &self.held;
                add(parts, Part::Arguments(std::mem::take(&mut self.held)));
            }
            State::Broken => self.held.clear(),
        }
        Some(())
    }

    fn tag(&mut self, tag: &str, parts: &mut Vec<Part>) -> Option<()> {
        let attribute = |name: &str| Some(tag.split_once(&format!(" {name}=\""))?.1.split_once('"')?.0);
        let kind = tag.split_once(MARK)?.1.trim_start().split([' ', '>']).next()?;
        let is_block = kind == self.spelling.calls.trim_start();
        match (tag.starts_with(CLOSER), kind, self.open) {
            (false, _, None) if is_block => {}
            (false, "invoke", None) => {
                let name = self.tools.iter().find(|tool| Some(tool.as_str()) == attribute("name"))?;
                parts.push(Part::Call(name.clone()));
                self.open = Some(0);
            }
            (false, "parameter", Some(count)) => {
                let key = Value::from(attribute("name")?);
                let is_string = attribute("string") != Some("false");
                let before = if count == 0 { "{" } else { ", " };
                let quote = if is_string { "\"" } else { "" };
                add(parts, Part::Arguments(format!("{before}{key}: {quote}")));
                let json = State::Json { value: String::new(), quoted: false, escaped: false };
                self.open = Some(count + 1);
                self.state = if is_string { State::Text } else { json };
            }
            (true, "invoke", Some(count)) => {
                add(parts, Part::Arguments(if count == 0 { "{}" } else { "}" }.to_owned()));
                parts.push(Part::End);
                self.open = None;
                self.finished += 1;
            }
            (true, _, None) if is_block && self.finished > 0 => self.state = State::Outside,
            _ => return None,
        }
        Some(())
    }
}
