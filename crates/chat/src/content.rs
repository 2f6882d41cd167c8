//! What a user or a tool says: text, and perhaps pictures.

use minke_image::Image;

/// Its parts stand in a prompt with an empty line between them.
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
    /// Empty text is no part.
    pub fn push(&mut self, part: Part) {
        match (self.0.last_mut(), part) {
            (_, Part::Text(more)) if more.is_empty() => {}
            (Some(Part::Text(text)), Part::Text(more)) => text.extend(["\n\n", &more]),
            (_, part) => self.0.push(part),
        }
    }

    /// In order. No two of text are neighbours.
    pub fn parts(&self) -> &[Part] {
        &self.0
    }

    /// Its text, unless it has a picture.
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
        parts.into_iter().for_each(|part| content.push(part));
        content
    }
}

impl<T: Into<String>> From<T> for Content {
    fn from(text: T) -> Self {
        Self::from_iter([Part::Text(text.into())])
    }
}
