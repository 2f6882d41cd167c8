//! The content of a user message or a tool result: text, and perhaps images.

use minke_image::Image;

/// A sequence of text and images. In a prompt, an empty line separates the parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Content(Vec<Part>);

/// One piece of a [`Content`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are the types")]
pub enum Part {
    Text(String),
    Image(Image),
}

impl Content {
    /// Appends a part. Text is joined to text right before it, and empty text is dropped.
    pub fn push(&mut self, part: Part) {
        match (self.0.last_mut(), part) {
            (_, Part::Text(more)) if more.is_empty() => {}
            (Some(Part::Text(text)), Part::Text(more)) => text.extend(["\n\n", &more]),
            (_, part) => self.0.push(part),
        }
    }

    /// The parts, in order. No two text parts are adjacent.
    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    /// The whole text, or `None` if there is an image.
    pub fn as_text(&self) -> Option<&str> {
        match self.parts() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }
}

impl FromIterator<Part> for Content {
    fn from_iter<I: IntoIterator<Item = Part>>(parts: I) -> Self {
        let mut content = Self::default();
        for part in parts {
            content.push(part);
        }
        content
    }
}

impl<T: Into<String>> From<T> for Content {
    fn from(text: T) -> Self {
        Self::from_iter([Part::Text(text.into())])
    }
}
