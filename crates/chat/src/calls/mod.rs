//! The streaming tool call parsers: one for each format in which models write calls. All give the arguments as JSON.

pub(crate) mod dsml;
mod format;
mod json;
mod marker;
mod scanner;
mod xml;

pub use self::format::CallFormat;
pub(crate) use self::format::{
    ARGS, CALL_ID, END_FUNCTION, END_PARAMETER, END_TOOL_CALL, FUNCTION, GRANITE_TOOL_CALL, MARKERS,
    PARAMETER, PYTHON_TAG, TOOL_CALL,
};
pub(crate) use self::marker::{MarkerParser, Place};
pub(crate) use self::xml::ParameterTypes;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// Text outside any call.
    Outside(String),
    Call(String),
    Arguments(String),
    /// The call's arguments are whole, and valid JSON.
    End,
}

#[derive(Clone, Debug)]
pub(crate) enum CallParser {
    Dsml(dsml::DsmlParser),
    Marker(MarkerParser),
}

impl CallParser {
    /// A parser of calls to the tools with these names. With `must_come_first`, text that has begun is followed by no call.
    pub fn new(tools: Vec<String>, format: CallFormat, must_come_first: bool) -> Self {
        match format {
            CallFormat::Dsml(spelling) => Self::Dsml(dsml::DsmlParser::new(tools, spelling)),
            _ => Self::Marker(MarkerParser::new(tools, format, must_come_first)),
        }
    }

    /// Parses more text. The result does not depend on how the text is divided.
    pub fn push(&mut self, text: &str, place: Place) -> Vec<Part> {
        match self {
            Self::Dsml(parser) => parser.push(text),
            Self::Marker(parser) => parser.push(text, place),
        }
    }

    /// Ends the reasoning or the answer, and returns held-back text that began no call.
    pub fn finish(&mut self) -> Vec<Part> {
        match self {
            Self::Dsml(parser) => parser.finish(),
            Self::Marker(parser) => parser.finish(),
        }
    }

    pub fn is_outside(&self) -> bool {
        match self {
            Self::Dsml(parser) => parser.is_outside(),
            Self::Marker(parser) => parser.is_outside(),
        }
    }

    pub fn is_broken(&self) -> bool {
        match self {
            Self::Dsml(parser) => parser.is_broken(),
            Self::Marker(parser) => parser.is_broken(),
        }
    }

    /// Whether a call is complete.
    pub fn has_called(&self) -> bool {
        match self {
            Self::Dsml(parser) => parser.finished > 0,
            Self::Marker(parser) => parser.has_called,
        }
    }
}

/// Appends a part, merging its text into the last part if that is of the same kind.
fn add(parts: &mut Vec<Part>, part: Part) {
    match (parts.last_mut(), part) {
        (_, Part::Outside(text) | Part::Arguments(text)) if text.is_empty() => {}
        (Some(Part::Outside(last)), Part::Outside(text))
        | (Some(Part::Arguments(last)), Part::Arguments(text)) => *last += &text,
        (_, part) => parts.push(part),
    }
}

/// Text as it is written between the quotes of a JSON string.
fn escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}
