//! Assembles a request's messages into a conversation's history.
//!
//! A client sends its whole history with every request, and cannot take back an earlier turn or a tool's result. Refusing
//! anything there would end its conversation, so the model gets a note on what is missing. Only in the newest message is
//! something that the model cannot read an error.

use minke_chat::{Content, Message, Part, Turn};
use serde_json::Value;

use super::content::{self, PartReader};
use super::images::{self, ImageReader};
use super::{Context, Fields, unsupported};
use crate::Shared;
use crate::error::{Error, Result};

const UNREADABLE: &str = "this model does not read it";

pub(super) struct History<'a> {
    pub messages: Vec<Message>,
    shared: &'a Shared,
    images: ImageReader<'a>,
    /// The error for the first thing left out since the start of the latest user message or tool result. The request fails
    /// with it unless a later message clears it.
    refusal: Option<Error>,
}

impl<'a> History<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            messages: Vec::new(),
            shared: context.shared,
            images: ImageReader::new(context),
            refusal: None,
        }
    }

    pub fn finish(self) -> Result<Vec<Message>> {
        self.refusal.map_or(Ok(self.messages), Err)
    }

    /// Drops the pending error, since what has been read so far is not the newest message.
    pub fn clear_refusal(&mut self) {
        self.refusal = None;
    }

    /// A system message's text. A leading system message is the client's setting and not history, so unreadable content in
    /// it is an error.
    pub fn instructions(&mut self, message: &mut Fields, key: &str, read: PartReader) -> Result<String> {
        let text = self.text(message, key, read)?;
        let is_opening = self
            .messages
            .iter()
            .all(|message| matches!(message, Message::System(_) | Message::SystemWithTools(..)));
        self.refusal.take_if(|_| is_opening).map_or(Ok(text), Err)
    }

    pub fn system(&mut self, message: &mut Fields, key: &str, read: PartReader) -> Result<()> {
        let text = self.instructions(message, key, read)?;
        self.messages.extend(content::system(text));
        Ok(())
    }

    /// Adds a user message.
    pub fn user_message(&mut self, message: &mut Fields) -> Result<()> {
        self.clear_refusal();
        let content = self.parts(message, "content", &mut content::part_text)?;
        self.messages.push(Message::User(Content::from_iter(content)));
        Ok(())
    }

    /// Adds a tool's result. Unreadable content in it is never an error. `id` and `key` name the fields with the call's id
    /// and the content.
    pub fn tool_result(
        &mut self,
        message: &mut Fields,
        [id, key]: [&str; 2],
        read: PartReader,
    ) -> Result<()> {
        let call = message.take(id)?;
        let has_failed =
            message.take::<Value>("is_error")? == Some(true.into()) || message.peek("status") == "failed";
        // The tool's name is already known from the call.
        message.any::<Value>(&["name", "namespace"])?;
        let mut parts = match message.peek(key) {
            Value::String(_) | Value::Array(_) | Value::Null => self.parts(message, key, read)?,
            _ => vec![Part::Text(message.require::<Value>(key)?.to_string())],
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

    /// The assistant turn at the end of the history, which is added if missing. APIs and clients split one turn into several
    /// messages.
    pub fn last_turn(&mut self) -> &mut Turn {
        if !matches!(self.messages.last(), Some(Message::Assistant(_))) {
            self.messages.push(Message::Assistant(Turn::default()));
        }
        let Some(Message::Assistant(turn)) = self.messages.last_mut() else {
            unreachable!("it has just been added")
        };
        turn
    }

    /// The text of a part of an assistant message. A part that only a hosted model could write gives no text and no note: a
    /// note in the model's own turn would teach it to write such notes.
    pub fn answer_text(&mut self, kind: &str, part: &mut Fields) -> String {
        content::part_text(kind, part).unwrap_or_else(|error| {
            self.skip_unknown(kind, part, error);
            String::new()
        })
    }

    /// Leaves out an item or a part of a type that minke does not know.
    pub fn skip_unknown(&mut self, kind: &str, item: &mut Fields, refusal: Error) {
        item.discard();
        self.leave_out(kind, UNREADABLE, refusal);
    }

    /// The text of a message that cannot have images. All of the message's other fields must have been taken.
    pub fn text(&mut self, message: &mut Fields, key: &str, read: PartReader) -> Result<String> {
        let mut text = String::new();
        for (kind, mut part) in message.parts(key)? {
            content::append(&mut text, self.part_text(&kind, &mut part, read));
        }
        content::append(&mut text, self.stray_content(message));
        Ok(text)
    }

    /// The text and images of a message. All of the message's other fields must have been taken.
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
        for key in unsupported::content_fields(object) {
            let refusal = object.bad(
                &key,
                "is not supported here, and the model would never see it; send it as a part of `content`",
            );
            let _ = object.take::<Value>(&key);
            content::append(&mut notes, self.leave_out(&key, UNREADABLE, refusal));
        }
        notes
    }

    /// Logs that content is left out, and returns the note that the model reads in its place. The request fails with
    /// `refusal` if the content turns out to be in the newest message.
    fn leave_out(&mut self, kind: &str, cause: &str, refusal: Error) -> String {
        self.refusal.get_or_insert(refusal);
        let kind = format!("{:.60}", kind.escape_debug().to_string());
        self.shared.warn_once(&format!("{kind} is left out of a history, since {cause}"));
        format!("[{kind}: left out, since {cause}]")
    }
}
