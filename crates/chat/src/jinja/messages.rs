//! A conversation's messages and tools, as the JSON that `apply_chat_template` takes.

use minke_tokenizer::Tokenizer;
use serde_json::{Map, Value, json};

use super::probe::Capabilities;
use super::sentinels::{as_text, as_trusted};
use crate::calls::END_TOOL_CALL;
use crate::conversation::results;
use crate::numbers::Placeholders;
use crate::parser::Tags;
use crate::{Call, CallFormat, Content, Conversation, Message, Turn};

/// The length of a call's id for Mistral's models.
const SHORT_ID_LEN: usize = 9;

/// One message for a template.
#[derive(Clone, Default)]
pub(super) struct Entry {
    pub role: &'static str,
    pub content: String,
    pub reasoning: String,
    pub calls: Vec<EntryCall>,
    /// For a tool's result, the call that it answers, without its arguments.
    pub answers: Option<EntryCall>,
}

#[derive(Clone, Default)]
pub(super) struct EntryCall {
    pub id: String,
    pub name: String,
    pub arguments: Map<String, Value>,
}

impl Entry {
    pub fn new(role: &'static str, content: &str) -> Self {
        Self { role, content: content.to_owned(), ..Self::default() }
    }

    /// The message as JSON. Keys without a value are left out, as templates expect.
    pub fn to_json(&self, takes_thinking_blocks: bool) -> Value {
        let mut message = json!({ "role": self.role, "content": self.content });
        if !self.reasoning.is_empty() && takes_thinking_blocks {
            let thinking = json!({ "type": "thinking", "thinking": self.reasoning });
            message["content"] = json!([thinking, { "type": "text", "text": self.content }]);
        } else if !self.reasoning.is_empty() {
            message["reasoning_content"] = self.reasoning.as_str().into();
            message["thinking"] = self.reasoning.as_str().into();
        }
        if !self.calls.is_empty() {
            let call = |EntryCall { id, name, arguments }: &EntryCall| json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } });
            message["tool_calls"] = self.calls.iter().map(call).collect();
        }
        if let Some(call) = &self.answers {
            message["tool_call_id"] = call.id.as_str().into();
            message["name"] = call.name.as_str().into();
        }
        message
    }
}

/// The tools that the prompt describes.
pub(super) fn tools(conversation: &Conversation, format: Option<CallFormat>) -> Vec<Value> {
    // A call that begins as ordinary text cannot be banned everywhere, so the model must not see tools that it may not call.
    if format.and_then(CallFormat::plain_start).is_some() && conversation.callable().next().is_none() {
        return Vec::new();
    }
    let offered = conversation.offered_tools();
    let described =
        conversation.tools.iter().filter(|tool| !tool.deferred || offered.contains(tool.name.as_str()));
    described.map(|tool| self::tool(&tool.name, &tool.description, &tool.parameters)).collect()
}

pub(super) fn tool(name: &str, description: &str, parameters: &Value) -> Value {
    json!({ "type": "function", "function": { "name": name, "description": description, "parameters": parameters } })
}

/// The messages, with tools' results in the order of their calls. Long numbers in calls are left in `placeholders`.
pub(super) fn entries(
    messages: &[Message],
    capabilities: &Capabilities,
    placeholders: &mut Placeholders,
) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut ids =
        Ids { count: 0, are_short: capabilities.call_format.is_some_and(CallFormat::has_short_ids) };
    for round in messages.chunk_by(|_, next| !matches!(next, Message::Assistant(_))) {
        let (turn, replies) = match round {
            [Message::Assistant(turn), replies @ ..] => (Some(turn), replies),
            _ => (None, round),
        };
        let answer = turn.map(|turn| answer(turn, capabilities.tags, &mut ids, placeholders));
        let calls = answer.as_ref().map_or(&[][..], |answer| &answer.calls);
        let mut outputs = Vec::new();
        if !replies.is_empty() {
            for (index, content) in
                results(turn.map_or(&[], |turn| &turn.calls), replies).into_iter().enumerate()
            {
                let id = calls.get(index).map_or_else(|| ids.next(None), |call| call.id.clone());
                let name = calls.get(index).map(|call| call.name.clone()).unwrap_or_default();
                let answers = Some(EntryCall { id, name, arguments: Map::new() });
                let text = content.and_then(Content::as_text).unwrap_or_default();
                outputs.push(Entry { answers, ..Entry::new(capabilities.result_role, text) });
            }
        }
        let mut outputs = outputs.into_iter();
        match answer {
            // Llama 3 makes one call in a turn, so several become a turn each.
            Some(mut answer)
                if capabilities.call_format == Some(CallFormat::Llama3) && answer.calls.len() > 1 =>
            {
                for call in std::mem::take(&mut answer.calls) {
                    let turn = std::mem::replace(&mut answer, Entry::new("assistant", ""));
                    entries.push(Entry { calls: vec![call], ..turn });
                    entries.extend(outputs.next());
                }
            }
            answer => entries.extend(answer),
        }
        entries.extend(outputs);
        entries.extend(replies.iter().filter_map(|message| match message {
            Message::System(text) | Message::SystemWithTools(text, _) | Message::Reminder(text) => {
                Some(Entry::new("system", text))
            }
            Message::User(content) => Some(Entry::new("user", content.as_text().unwrap_or_default())),
            Message::Assistant(_) | Message::Result { .. } => None,
        }));
    }
    entries
}

fn answer(turn: &Turn, tags: Option<Tags>, ids: &mut Ids, placeholders: &mut Placeholders) -> Entry {
    let call = |Call { id, name, arguments }: &Call| {
        let parsed = serde_json::from_str(&placeholders.hide_inexact(arguments));
        // Templates take only an object, and a client cannot take back a call that was cut off.
        let unparsed =
            || (!arguments.trim().is_empty()).then(|| ("arguments".to_owned(), arguments.as_str().into()));
        let arguments = parsed.unwrap_or_else(|_| unparsed().into_iter().collect());
        EntryCall { id: ids.next(id.as_deref()), name: name.clone(), arguments }
    };
    let calls = turn.calls.iter().map(call).collect();
    let inline =
        tags.filter(|_| turn.reasoning.is_empty()).and_then(|tags| split_reasoning(&turn.text, tags));
    let (reasoning, text) = inline.unwrap_or((&turn.reasoning, &turn.text));
    Entry { reasoning: reasoning.to_owned(), calls, ..Entry::new("assistant", text) }
}

/// The reasoning at the start of an answer's text, and the rest. A template cannot split them, since it finds no control token in a
/// message. The opening tag is missing if the prompt had it; then a closing tag within a line is only a mention.
fn split_reasoning(text: &str, tags: Tags) -> Option<(&str, &str)> {
    let (before, after) = text.split_once(tags.close)?;
    let is_unopened = !before.contains(tags.open) && (before.ends_with('\n') || after.starts_with('\n'));
    let reasoning = before.trim_start().strip_prefix(tags.open).or(is_unopened.then_some(before))?;
    Some((reasoning.trim(), after.trim_start_matches('\n')))
}

/// The messages, with each of the user's appended to a user's message or a tool's result right before it.
pub(super) fn join_user_messages(entries: &[Entry]) -> Vec<Entry> {
    let mut joined = Vec::<Entry>::new();
    for entry in entries {
        match joined.last_mut() {
            Some(last) if entry.role == "user" && (last.role == "user" || last.answers.is_some()) => {
                last.content.extend(["\n\n", &entry.content]);
            }
            _ => joined.push(entry.clone()),
        }
    }
    joined
}

/// Gives each call an id that its template accepts. It depends only on earlier messages, so that the prompt's start stays cached.
struct Ids {
    count: usize,
    are_short: bool,
}

impl Ids {
    fn next(&mut self, given: Option<&str>) -> String {
        self.count += 1;
        let is_short =
            |id: &str| id.len() == SHORT_ID_LEN && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        match given.filter(|id| !self.are_short || is_short(id)) {
            Some(id) => id.to_owned(),
            None => blake3::hash(&(self.count as u64).to_le_bytes()).to_hex()[..SHORT_ID_LEN].to_owned(),
        }
    }
}

/// For a template that ignores `tool_calls`: the calls as its model writes them, with their sentinels.
pub(super) fn spelled_calls(
    calls: &[EntryCall],
    format: CallFormat,
    marker: &str,
    tokenizer: &Tokenizer,
) -> String {
    let marker = as_trusted(marker, tokenizer);
    let text = |json: Value| as_text(&spaced(&json), tokenizer);
    if format == CallFormat::Granite {
        let call = |call: &EntryCall| json!({ "arguments": call.arguments, "name": call.name });
        return marker + &text(calls.iter().map(call).collect());
    }
    let end = as_trusted(END_TOOL_CALL, tokenizer);
    let call = |call: &EntryCall| {
        format!("{marker}\n{}\n{end}", text(json!({ "name": call.name, "arguments": call.arguments })))
    };
    Vec::from_iter(calls.iter().map(call)).join("\n")
}

/// JSON with a space after each comma and colon, as models write it.
fn spaced(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(spaced)).join(", ")),
        Value::Object(map) => {
            let members =
                map.iter().map(|(key, value)| format!("{}: {}", Value::from(key.as_str()), spaced(value)));
            format!("{{{}}}", Vec::from_iter(members).join(", "))
        }
        scalar => scalar.to_string(),
    }
}
