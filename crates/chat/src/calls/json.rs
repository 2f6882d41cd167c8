//! The parsers of calls whose arguments the model writes as JSON.
//!
//! Each takes one character at a time, from after the opening marker. `push` returns whether the calls have ended, or `None` if
//! they are malformed.

use super::scanner::Scanner;
use super::{ARGS, CALL_ID, CallFormat, END_TOOL_CALL, Part, add};

/// The longest name and id of a call in Mistral's format, with their markers.
const MAX_HEADER_BYTES: usize = 4096;

/// A JSON object with a call's name and arguments, or a list of them.
#[derive(Clone, Debug)]
pub(super) struct JsonCalls {
    /// What is still to come of the closing marker.
    closer: &'static str,
    is_list: bool,
    state: State,
}

#[derive(Clone, Debug)]
enum State {
    Start,
    BeforeItem,
    Call(CallObject),
    AfterItem,
    Closing,
}

impl JsonCalls {
    pub fn new(format: CallFormat) -> Self {
        let closer = if format == CallFormat::Hermes { END_TOOL_CALL } else { "" };
        Self { closer, is_list: false, state: State::Start }
    }

    /// Whether only closing punctuation is missing.
    pub fn may_end(&self) -> bool {
        matches!(self.state, State::AfterItem | State::Closing)
    }

    pub fn push(&mut self, next: char, tools: &[String], parts: &mut Vec<Part>) -> Option<bool> {
        match (&mut self.state, next) {
            (State::Call(call), _) => {
                if call.push(next, tools, parts)? {
                    self.state = if self.is_list { State::AfterItem } else { State::Closing };
                }
            }
            _ if next.is_whitespace() => {}
            (State::Start, '[') => {
                self.is_list = true;
                self.state = State::BeforeItem;
            }
            (State::Start | State::BeforeItem, '{') => self.state = State::Call(CallObject::default()),
            (State::AfterItem, ',') => self.state = State::BeforeItem,
            (State::AfterItem, ']') => self.state = State::Closing,
            (State::Closing, _) => self.closer = self.closer.strip_prefix(next)?,
            _ => return None,
        }
        Some(matches!(self.state, State::Closing) && self.closer.is_empty())
    }
}

/// The members of one call's object, in any order. Arguments that come before the name are held back until it is known.
#[derive(Clone, Debug, Default)]
struct CallObject {
    expected: Expected,
    key: String,
    /// The key or the value that is being read.
    scanner: Scanner,
    is_named: bool,
    arguments: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Expected {
    #[default]
    Key,
    Colon,
    Value,
    CommaOrEnd,
}

impl CallObject {
    fn push(&mut self, next: char, tools: &[String], parts: &mut Vec<Part>) -> Option<bool> {
        match (self.expected, next) {
            _ if self.scanner.text.is_empty() && next.is_whitespace() => {}
            (Expected::Key, _) => {
                if self.scanner.push(next)? {
                    self.key = serde_json::from_str(&std::mem::take(&mut self.scanner).text).ok()?;
                    self.expected = Expected::Colon;
                }
            }
            (Expected::Colon, ':') => self.expected = Expected::Value,
            (Expected::Value, _) => self.push_value(next, tools, parts)?,
            (Expected::CommaOrEnd, ',') => self.expected = Expected::Key,
            (Expected::CommaOrEnd, '}') if self.is_named && self.arguments.is_some() => {
                parts.push(Part::End);
                return Some(true);
            }
            _ => return None,
        }
        Some(false)
    }

    fn push_value(&mut self, next: char, tools: &[String], parts: &mut Vec<Part>) -> Option<()> {
        let is_arguments = matches!(self.key.as_str(), "arguments" | "parameters");
        if is_arguments && self.scanner.text.is_empty() && (next != '{' || self.arguments.is_some()) {
            return None;
        }
        let is_complete = self.scanner.push(next)?;
        if is_arguments && self.is_named {
            add(parts, Part::Arguments(next.to_string()));
        }
        if !is_complete {
            return Some(());
        }
        let value = std::mem::take(&mut self.scanner).text;
        self.expected = Expected::CommaOrEnd;
        if is_arguments {
            self.arguments = Some(value);
        } else if self.key == "name" {
            let name =
                serde_json::from_str(&value).ok().filter(|name| !self.is_named && tools.contains(name))?;
            self.is_named = true;
            parts.push(Part::Call(name));
            add(parts, Part::Arguments(self.arguments.clone().unwrap_or_default()));
        }
        Some(())
    }
}

/// A call in Mistral's newer format: a name, perhaps an id, and then the arguments.
#[derive(Clone, Debug, Default)]
pub(super) struct MistralCall {
    header: String,
    arguments: Option<Scanner>,
}

impl MistralCall {
    pub fn push(&mut self, next: char, tools: &[String], parts: &mut Vec<Part>) -> Option<bool> {
        let Some(arguments) = &mut self.arguments else {
            self.header.push(next);
            if let Some(header) = self.header.strip_suffix(ARGS) {
                let name = header.split(CALL_ID).next()?;
                parts.push(Part::Call(tools.iter().find(|tool| tool.trim() == name.trim())?.clone()));
                self.arguments = Some(Scanner::default());
            }
            return (self.header.len() < MAX_HEADER_BYTES).then_some(false);
        };
        if arguments.text.is_empty() && next != '{' {
            return next.is_whitespace().then_some(false);
        }
        let is_complete = arguments.push(next)?;
        add(parts, Part::Arguments(next.to_string()));
        parts.extend(is_complete.then_some(Part::End));
        Some(is_complete)
    }
}
