//! The text of messages and of their parts.

use minke_chat::{Call, Message};
use serde_json::Value;

use super::Fields;
use crate::error::Result;

/// Claude Code starts its system prompt with a line that differs in every request.
const BILLING: &str = "x-anthropic-billing-header";

/// Extracts the text of a content part, given its `type`.
pub(super) type PartReader<'a> = &'a mut dyn FnMut(&str, &mut Fields) -> Result<String>;

/// The text of a field's parts. Anything else in it is refused.
pub(super) fn text(message: &mut Fields, key: &str) -> Result<String> {
    text_by(message, key, &mut part_text)
}

pub(super) fn text_by(message: &mut Fields, key: &str, read: PartReader) -> Result<String> {
    let mut text = String::new();
    for (kind, mut part) in message.parts(key)? {
        append(&mut text, read(&kind, &mut part)?);
    }
    Ok(text)
}

pub(super) fn part_text(kind: &str, part: &mut Fields) -> Result<String> {
    match kind {
        "text" | "input_text" | "output_text" | "reasoning_text" | "summary_text" => part.require("text"),
        "refusal" => part.require("refusal"),
        "search_result" => titled(part, ["title", "source"], |part| text(part, "content")),
        "document" if part.peek("source")["type"] == "text" => {
            titled(part, ["title", "context"], |part| part.object("source")?.require("data"))
        }
        "document" if part.peek("source")["type"] == "content" => {
            titled(part, ["title", "context"], |part| text(&mut part.object("source")?, "content"))
        }
        _ => Err(part.unknown("type", kind, "text, or an image in a user's message")),
    }
}

/// The text of an Anthropic document or search result: the fields in `lines`, such as its title, and then its body.
fn titled(part: &mut Fields, lines: [&str; 2], body: fn(&mut Fields) -> Result<String>) -> Result<String> {
    let mut text = String::new();
    for key in lines {
        append(&mut text, part.take(key)?.unwrap_or_default());
    }
    append(&mut text, body(part)?);
    Ok(text)
}

/// A system message without Claude Code's billing line, which would defeat the prefix cache. `None` if nothing is left.
pub(super) fn system(text: String) -> Option<Message> {
    let is_billed = text.get(..BILLING.len()).is_some_and(|start| start.eq_ignore_ascii_case(BILLING));
    let text = if is_billed {
        text.split_once('\n').map_or("", |(_, rest)| rest.trim_start_matches('\n'))
    } else {
        &text
    };
    (!text.is_empty()).then(|| Message::System(text.to_owned()))
}

/// An earlier tool call. Its arguments may be a JSON value, or a string of JSON.
pub(super) fn call(id: Option<String>, name: String, arguments: Option<Value>) -> Call {
    let text = |value| if let Value::String(text) = value { text } else { value.to_string() };
    Call { id, name, arguments: arguments.map(text).unwrap_or_default() }
}

/// Appends a paragraph, after an empty line.
pub(super) fn append(text: &mut String, more: String) {
    if !text.is_empty() && !more.is_empty() {
        *text += "\n\n";
    }
    *text += &more;
}
