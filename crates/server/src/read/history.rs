//! Putting a request's messages together.
//!
//! A client sends its whole history with every request, and cannot take back an earlier turn or a tool's result. Refusing
//! anything there would end its conversation, so the model gets a note on what is missing. Only in the newest message is
//! something that the model cannot read an error.

use minke_chat::{Content, Message, Part, Turn};
use serde_json::Value;

use super::content::{self, PartReader};
use super::images::{self, Images};
use super::{Context, Fields, unsupported};
use crate::Shared;
use crate::error::{Error, Result};

const UNREADABLE: &str = "this model does not read it";

pub(super) struct History<'a> {
    pub messages: Vec<Message>,
    shared: &'a Shared,
    images: Images<'a>,
    /// For the first thing that has been left out since the start of the latest question or result.
    refusal: Option<Error>,
}

impl<'a> History<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { messages: Vec::new(), shared: context.shared, images: Images::new(context), refusal: None }
    }

    pub fn finish(self) -> Result<Vec<Message>> {
        self.refusal.map_or(Ok(self.messages), Err)
    }

    /// What has been read so far is not the newest message.
    pub fn clear_refusal(&mut self) {
        self.refusal = None;
    }

    /// A system message's text. One before all others is the client's own setting, and no history.
    pub fn instructions(&mut self, message: &mut Fields, key: &str, read: PartReader) -> Result<String> {
        let text = self.text(message, key, read)?;
        let is_opening =
            self.messages.iter().all(|message| matches!(message, Message::System(_) | Message::Offer(..)));
        self.refusal.take_if(|_| is_opening).map_or(Ok(text), Err)
    }

    pub fn system(&mut self, message: &mut Fields, key: &str, read: PartReader) -> Result<()> {
        let text = self.instructions(message, key, read)?;
        self.messages.extend(content::system(text));
        Ok(())
    }

    /// What a user says.
    pub fn question(&mut self, message: &mut Fields) -> Result<()> {
        self.clear_refusal();
        let content = self.parts(message, "content", &mut content::part_text)?;
        self.messages.push(Message::User(Content::from_iter(content)));
        Ok(())
    }

    /// What a tool has returned. Nothing in it is refused.
    pub fn result(&mut self, message: &mut Fields, [id, key]: [&str; 2], read: PartReader) -> Result<()> {
        let call = message.take(id)?;
        let has_failed =
            message.take::<Value>("is_error")? == Some(true.into()) || message.peek("status") == "failed";
        // The call has the tool's name.
        message.any::<Value>(&["name", "namespace"])?;
        let mut parts = match message.peek(key) {
            Value::String(_) | Value::Array(_) | Value::Null => self.parts(message, key, read)?,
            _ => vec![Part::Text(message.need::<Value>(key)?.to_string())],
        };
        self.clear_refusal();
        let says_so = |part: &Part| matches!(part, Part::Text(text) if text.to_lowercase().contains("error"));
        if has_failed && !parts.iter().any(says_so) {
            match parts.first_mut() {
                Some(Part::Text(text)) => text.insert_str(0, "Error: "),
                _ => parts.insert(0, Part::Text("Error: ".to_owned())),
            }
        }
        self.messages.push(Message::Result { call, content: Content::from_iter(parts) });
        Ok(())
    }

    /// The answer at the end. APIs and clients divide one answer into several messages.
    pub fn last_turn(&mut self) -> &mut Turn {
        if !matches!(self.messages.last(), Some(Message::Assistant(_))) {
            self.messages.push(Message::Assistant(Turn::default()));
        }
        let Some(Message::Assistant(turn)) = self.messages.last_mut() else {
            unreachable!("it has just been added")
        };
        turn
    }

    /// The text of a part of an earlier answer. That is empty for what only a hosted model could write: a note in the model's
    /// own words would teach it to write such notes.
    pub fn answer_text(&mut self, kind: &str, part: &mut Fields) -> String {
        content::part_text(kind, part).unwrap_or_else(|error| {
            self.pass_over(kind, part, error);
            String::new()
        })
    }

    /// Leaves out an item or a part of a type that minke does not know.
    pub fn pass_over(&mut self, kind: &str, item: &mut Fields, refusal: Error) {
        item.discard();
        self.leave_out(kind, UNREADABLE, refusal);
    }

    /// The text of a message that cannot have pictures. All of the message's other fields must have been taken.
    pub fn text(&mut self, message: &mut Fields, key: &str, read: PartReader) -> Result<String> {
        let mut text = String::new();
        for (kind, mut part) in message.parts(key)? {
            content::append(&mut text, self.part_text(&kind, &mut part, read));
        }
        content::append(&mut text, self.stray_content(message));
        Ok(text)
    }

    /// All of the message's other fields must have been taken.
    fn parts(&mut self, message: &mut Fields, key: &str, read: PartReader) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for (kind, mut part) in message.parts(key)? {
            parts.push(self.part(&kind, &mut part, read)?);
        }
        parts.extend(Some(self.stray_content(message)).filter(|notes| !notes.is_empty()).map(Part::Text));
        Ok(parts)
    }

    pub fn part(&mut self, kind: &str, part: &mut Fields, read: PartReader) -> Result<Part> {
        if !images::KINDS.contains(&kind) {
            return Ok(Part::Text(self.part_text(kind, part, read)));
        }
        let key = if part.peek("source").is_null() { "image_url" } else { "source" };
        Ok(self.images.read(&part.take(key)?.unwrap_or_default())?.map(Part::Image).unwrap_or_else(|why| {
            let cause = why.split("; ").next().unwrap_or_default();
            Part::Text(self.leave_out(kind, cause, part.bad(key, format!("cannot be used: {why}"))))
        }))
    }

    fn part_text(&mut self, kind: &str, part: &mut Fields, read: PartReader) -> String {
        match read(kind, part) {
            Ok(mut text) => {
                content::append(&mut text, self.stray_content(part));
                text
            }
            Err(error) => {
                part.discard();
                self.leave_out(kind, UNREADABLE, error)
            }
        }
    }

    /// Notes for the content in fields that the API does not have, such as Ollama's `images`.
    pub fn stray_content(&mut self, object: &mut Fields) -> String {
        let mut notes = String::new();
        for key in unsupported::carriers(object) {
            let refusal = object.bad(
                &key,
                "is not supported here, and the model would never see it; send it as a part of `content`",
            );
            let _ = object.take::<Value>(&key);
            content::append(&mut notes, self.leave_out(&key, UNREADABLE, refusal));
        }
        notes
    }

    /// Returns the note for the model. `refusal` ends the request if this turns out to be in the newest message.
    fn leave_out(&mut self, kind: &str, cause: &str, refusal: Error) -> String {
        self.refusal.get_or_insert(refusal);
        let kind = format!("{:.60}", kind.escape_debug().to_string());
        self.shared.warn_once(&format!("{kind} is left out of a history, since {cause}"));
        format!("[{kind}: left out, since {cause}]")
    }
}
