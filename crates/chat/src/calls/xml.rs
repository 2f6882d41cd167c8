//! The parser of Qwen3-Coder's calls.
//!
//! ```text
//! <tool_call>
//! <function=read>
//! <parameter=path>
//! a.txt
//! </parameter>
//! <parameter=lines>
//! [1, 9]
//! </parameter>
//! </function>
//! </tool_call>
//! ```
//!
//! A string has no quotes, so only the tool's schema tells `5` from `"5"`.

use std::collections::HashMap;

use serde_json::Value;

use super::scanner::Scanner;
use super::{END_FUNCTION, END_PARAMETER, END_TOOL_CALL, FUNCTION, PARAMETER, Part, add, escaped};
use crate::grammar::Types;
use crate::stops::release;

const MAX_TAG_BYTES: usize = 4096;
/// The line break before the end tag is not part of the value.
const VALUE_ENDS: [&str; 2] = ["\n</parameter>", END_PARAMETER];

/// The JSON types that each tool's parameters may have, by the names of the tool and the parameter. The name `None` stands
/// for the parameters that a schema does not list.
#[derive(Debug, Default)]
pub(crate) struct ParameterTypes(HashMap<(String, Option<String>), Types>);

impl ParameterTypes {
    pub fn allow(&mut self, tool: &str, parameter: Option<&str>, types: Types) {
        let known = self.0.entry((tool.to_owned(), parameter.map(str::to_owned))).or_insert(types);
        *known = known.or(types);
    }

    fn of(&self, tool: &str, parameter: &str) -> Types {
        let find = |parameter: Option<&str>| self.0.get(&(tool.to_owned(), parameter.map(str::to_owned)));
        find(Some(parameter)).or_else(|| find(None)).copied().unwrap_or(Types::ALL)
    }
}

#[derive(Clone, Debug, Default)]
enum State {
    #[default]
    BeforeFunction,
    BetweenParameters,
    /// In a value that can only be a string, which is streamed.
    Text,
    /// In a value that can be no string, which is streamed if it is an array or an object.
    Json(Scanner, Types),
    /// In a value whose type is known only at its end.
    Undecided(Types),
    AfterValue,
    AfterFunction,
}

/// One call, from after its opening marker.
#[derive(Clone, Debug, Default)]
pub(super) struct XmlCall {
    state: State,
    /// The tag or the value that is being read, as far as it has not been passed on.
    held: String,
    tool: String,
    has_parameters: bool,
}

impl XmlCall {
    /// Whether only the closing marker is missing.
    pub fn may_end(&self) -> bool {
        matches!(self.state, State::AfterFunction)
    }

    /// Adds a character, and returns whether the call has ended. `None` if it is malformed.
    pub fn push(
        &mut self,
        next: char,
        tools: &[String],
        types: &ParameterTypes,
        parts: &mut Vec<Part>,
    ) -> Option<bool> {
        match &mut self.state {
            State::Text => self.push_text(next, parts),
            State::Undecided(types) => {
                self.held.push(next);
                // A JSON string may contain the end tag, but not the line break that follows a real one.
                let line = self.held.strip_suffix('\n').unwrap_or(&self.held);
                if let Some(value) = VALUE_ENDS.iter().find_map(|end| line.strip_suffix(end))
                    && !is_unfinished_json(&self.held)
                {
                    add(parts, Part::Arguments(json_of(value, *types)?));
                    self.enter(State::BetweenParameters);
                }
            }
            State::Json(scanner, _) if scanner.text.is_empty() && next.is_whitespace() => {}
            State::Json(scanner, types) if scanner.text.is_empty() && !matches!(next, '[' | '{') => {
                self.state = State::Undecided(*types);
                self.held.push(next);
            }
            State::Json(scanner, _) => {
                if scanner.push(next)? {
                    self.state = State::AfterValue;
                }
                add(parts, Part::Arguments(next.to_string()));
            }
            _ if self.held.is_empty() && next.is_whitespace() => {}
            _ => {
                self.held.push(next);
                return self.read_tag(tools, types, parts);
            }
        }
        Some(false)
    }

    fn push_text(&mut self, next: char, parts: &mut Vec<Part>) {
        self.held.push(next);
        if VALUE_ENDS.contains(&self.held.as_str()) {
            add(parts, Part::Arguments("\"".to_owned()));
            self.enter(State::BetweenParameters);
        } else {
            add(parts, Part::Arguments(escaped(&release(&mut self.held, &VALUE_ENDS))));
        }
    }

    fn read_tag(&mut self, tools: &[String], types: &ParameterTypes, parts: &mut Vec<Part>) -> Option<bool> {
        let tag = self.held.as_str();
        let name_after = |start: &str| tag.strip_prefix(start)?.strip_suffix(">\n");
        let may_become = |start: &str| start.starts_with(tag) || tag.starts_with(start);
        let is_possible = match self.state {
            State::BeforeFunction => may_become(FUNCTION),
            State::BetweenParameters => may_become(PARAMETER) || may_become(END_FUNCTION),
            State::AfterValue => may_become(END_PARAMETER),
            _ => may_become(END_TOOL_CALL),
        };
        if !is_possible || tag.len() > MAX_TAG_BYTES {
            return None;
        }
        if let Some(name) = name_after(FUNCTION) {
            self.tool = tools.iter().find(|tool| *tool == name)?.clone();
            parts.push(Part::Call(self.tool.clone()));
            self.enter(State::BetweenParameters);
        } else if let Some(name) = name_after(PARAMETER) {
            let types = types.of(&self.tool, name);
            let before = if self.has_parameters { ", " } else { "{" };
            let quote = if types == Types::STRING { "\"" } else { "" };
            add(parts, Part::Arguments(format!("{before}{}: {quote}", Value::from(name))));
            self.has_parameters = true;
            self.enter(match types {
                Types::STRING => State::Text,
                _ if types.overlaps(Types::STRING) => State::Undecided(types),
                _ => State::Json(Scanner::default(), types),
            });
        } else if tag == END_PARAMETER {
            self.enter(State::BetweenParameters);
        } else if tag == END_FUNCTION {
            add(parts, Part::Arguments(if self.has_parameters { "}" } else { "{}" }.to_owned()));
            parts.push(Part::End);
            self.enter(State::AfterFunction);
        }
        Some(self.held == END_TOOL_CALL)
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.held.clear();
    }
}

fn is_unfinished_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_err_and(|error| error.is_eof())
}

/// A value as JSON: what it spells if that has one of `types`, and otherwise a string. `None` if it may be neither.
fn json_of(value: &str, types: Types) -> Option<String> {
    // The template writes these as Python does, and so does the model.
    let json = match value {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        _ => value,
    };
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(json).is_ok();
    if !types.overlaps(Types::STRING) {
        return is_json.then(|| json.trim().to_owned());
    }
    let is_other_type = |parsed: Value| !parsed.is_string() && types.overlaps(Types::of(&parsed));
    let is_spelled = json == json.trim() && serde_json::from_str(json).is_ok_and(is_other_type);
    Some(if is_spelled { json.to_owned() } else { Value::from(value).to_string() })
}
