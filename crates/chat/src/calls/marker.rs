//! Finds the calls in an answer, in the formats where a marker such as `<tool_call>` begins them.
//!
//! Markers are found in the text, since each is a control token in one vocabulary and several ordinary tokens in another.

use std::sync::Arc;

use super::json::{JsonCalls, MistralCall};
use super::xml::{ParameterTypes, XmlCall};
use super::{CallFormat, FUNCTION, PYTHON_TAG, Part, TOOL_CALL, add};
use crate::stops::release;

/// Where in an answer some text is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Reasoning,
    Text,
}

#[derive(Clone, Debug)]
enum State {
    Outside,
    Json(JsonCalls),
    Mistral(MistralCall),
    Xml(XmlCall),
    /// A call is malformed, and all that follows is ignored.
    Broken,
}

#[derive(Clone, Debug)]
pub(crate) struct MarkerParser {
    format: CallFormat,
    tools: Arc<[String]>,
    pub parameter_types: Arc<ParameterTypes>,
    /// For Llama 3, which has no marker: the starts of each tool's calls, without white space outside the name.
    bare_starts: Arc<[String]>,
    must_come_first: bool,
    state: State,
    /// White space that is held back, since it belongs to a call if one follows.
    space: String,
    /// Text after `space` that is held back because it may begin a call.
    held: String,
    has_text: bool,
    pub has_called: bool,
    /// The call that has just begun, with its marker even if the model left that out, until the grammar takes over.
    pub opening: Option<String>,
}

impl MarkerParser {
    pub fn new(tools: Vec<String>, format: CallFormat, must_come_first: bool) -> Self {
        let bare_tools = tools.iter().filter(|_| format == CallFormat::Llama3);
        Self {
            format,
            bare_starts: bare_tools.flat_map(|name| bare_starts(name)).collect(),
            tools: tools.into(),
            parameter_types: Arc::default(),
            must_come_first,
            state: State::Outside,
            space: String::new(),
            held: String::new(),
            has_text: false,
            has_called: false,
            opening: None,
        }
    }

    pub fn is_outside(&self) -> bool {
        matches!(self.state, State::Outside)
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.state, State::Broken)
    }

    /// For each start of a call that the text has partly spelled: the rest of it, and the whole as the grammar expects it.
    pub fn unfinished_starts(&self, place: Place) -> Vec<(&'static str, String)> {
        let starts = self.starts(place).iter().filter(|_| self.is_outside() && !self.held.is_empty());
        starts.filter_map(|start| Some((start.strip_prefix(&self.held)?, with_marker(start)))).collect()
    }

    /// Parses more text, one character at a time.
    pub fn push(&mut self, text: &str, place: Place) -> Vec<Part> {
        let mut parts = Vec::new();
        for next in text.chars() {
            if self.is_outside() {
                self.push_outside(next, place, &mut parts);
            } else {
                self.push_inside(next, &mut parts);
            }
        }
        parts
    }

    /// Ends the input, and returns held-back text. A complete call may lack its closing marker; any other truncation is an
    /// error.
    pub fn finish(&mut self) -> Vec<Part> {
        let mut parts = Vec::new();
        match &self.state {
            State::Outside if self.has_called && self.held.is_empty() => {}
            State::Outside => {
                add(&mut parts, Part::Outside(std::mem::take(&mut self.space)));
                add(&mut parts, Part::Outside(std::mem::take(&mut self.held)));
            }
            State::Json(calls) if calls.may_end() => {}
            State::Xml(call) if call.may_end() => {}
            _ => self.state = State::Broken,
        }
        parts
    }

    /// The strings that begin a call. A call in the reasoning may be only a draft, so it stays reasoning.
    fn starts(&self, place: Place) -> &'static [&'static str] {
        match place {
            Place::Reasoning => &[],
            Place::Text if self.must_come_first && self.has_text => &[],
            Place::Text => self.format.openers(),
        }
    }

    fn push_outside(&mut self, next: char, place: Place, parts: &mut Vec<Part>) {
        if self.held.is_empty() && next.is_whitespace() {
            return self.space.push(next);
        }
        self.held.push(next);
        if place == Place::Text && !self.has_text && self.held.starts_with('{') {
            let so_far = without_space(&self.held);
            match self.bare_starts.iter().find(|start| start.starts_with(&so_far)) {
                Some(start) if *start == so_far => return self.begin(format!("{PYTHON_TAG}{so_far}"), parts),
                Some(_) => return,
                None => {}
            }
        }
        let starts = self.starts(place);
        if starts.contains(&self.held.as_str()) {
            return self.begin(with_marker(&self.held), parts);
        }
        let text = release(&mut self.held, starts);
        if !text.is_empty() {
            self.has_text |= place == Place::Text;
            add(parts, Part::Outside(std::mem::take(&mut self.space) + &text));
        }
    }

    /// Enters a call, of which `opening` has been written.
    fn begin(&mut self, opening: String, parts: &mut Vec<Part>) {
        self.space.clear();
        self.held.clear();
        self.state = match self.format {
            CallFormat::Qwen3Coder => State::Xml(XmlCall::default()),
            CallFormat::Mistral => State::Mistral(MistralCall::default()),
            format => State::Json(JsonCalls::new(format)),
        };
        let after_marker = self.format.openers().iter().find_map(|marker| opening.strip_prefix(marker));
        for next in after_marker.unwrap_or(&opening).chars() {
            self.push_inside(next, parts);
        }
        self.opening = Some(opening);
    }

    fn push_inside(&mut self, next: char, parts: &mut Vec<Part>) {
        if let Some(opening) = &mut self.opening {
            opening.push(next);
        }
        let has_ended = match &mut self.state {
            State::Json(calls) => calls.push(next, &self.tools, parts),
            State::Mistral(call) => call.push(next, &self.tools, parts),
            State::Xml(call) => call.push(next, &self.tools, &self.parameter_types, parts),
            State::Outside | State::Broken => None,
        };
        self.has_called |= parts.last() == Some(&Part::End);
        match has_ended {
            Some(false) => {}
            Some(true) => self.state = State::Outside,
            None => self.state = State::Broken,
        }
    }
}

/// The start of a call, with the marker that Qwen3-Coder may have left out.
fn with_marker(start: &str) -> String {
    if start == FUNCTION { format!("{TOOL_CALL}\n{FUNCTION}") } else { start.to_owned() }
}

/// An answer of Llama 3 is a call once it has named a tool and begun the key of its arguments. Any other JSON is text. The
/// key is cut short, so that the token which completes a start cannot reach past the key.
fn bare_starts(name: &str) -> impl Iterator<Item = String> {
    let name = serde_json::Value::from(name);
    let with_keys = move |kind| ["paramet", "argumen"].map(|key| format!(r#"{{{kind}"name":{name},"{key}"#));
    ["", r#""type":"function","#].into_iter().flat_map(with_keys)
}

/// JSON without the white space between its tokens. No name has a quote, so escapes need no care.
fn without_space(json: &str) -> String {
    let mut is_quoted = false;
    let is_kept = |&c: &char| {
        is_quoted ^= c == '"';
        is_quoted || !c.is_whitespace()
    };
    json.chars().filter(is_kept).collect()
}
