//! What goes into a conversation, and what comes out.

use minke_chat::{Part, Turn};

/// A checked image, from [`Session::image`](super::Session::image).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image(pub(super) minke_image::Image);

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(pub(super) minke_chat::Message);

impl Message {
    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self(minke_chat::Message::System(content.into()))
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::user_showing([], content)
    }

    /// What the user says after some images, which the session that answers must have read.
    pub fn user_showing(images: impl IntoIterator<Item = Image>, content: impl Into<String>) -> Self {
        let images = images.into_iter().map(|image| Part::Image(image.0));
        Self(minke_chat::Message::User(images.chain([Part::Text(content.into())]).collect()))
    }

    /// An earlier answer, without its reasoning. For one with tool calls, use [`Reply::message`](super::Reply::message).
    pub fn assistant(content: impl Into<String>) -> Self {
        Self(minke_chat::Message::Assistant(Turn { text: content.into(), ..Turn::default() }))
    }

    /// What a tool returned. Results follow their answer in the order of its calls.
    pub fn tool_result(content: impl Into<String>) -> Self {
        Self(minke_chat::Message::Result { call: None, content: content.into().into() })
    }
}

/// A part of an answer, as it is streamed. Text comes in whole characters.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Piece {
    /// Part of what the model thinks first.
    Reasoning(String),
    /// Part of what the model says.
    Text(String),
    /// A whole call of a tool.
    Call(Call),
}

/// A call of a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The tool's name.
    pub name: String,
    /// The text of a JSON object.
    pub arguments: String,
}
