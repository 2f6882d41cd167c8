use std::ops::Range;

use minke_image::Image;
use minke_tokenizer::Tokenizer;

use crate::parser::OPEN;
use crate::{Result, Spelling};

/// The spellings of the token that stands for a picture. Releases differ, and the text has the first.
pub(crate) const IMAGE: [&str; 2] = ["<｜deepseek_image｜>", "<｜image｜>"];
/// In place of a picture until the ids are complete. A model may well generate the real token.
const IMAGE_PLACEHOLDER: u32 = u32::MAX;

/// A rendered conversation.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    pub(crate) text: String,
    /// Where the template put control tokens.
    pub(crate) controls: Vec<Range<usize>>,
    /// Where it put each earlier answer, from the end of the prompt that led to it up to its stop token.
    pub(crate) turns: Vec<Option<Range<usize>>>,
    pub(crate) spelling: Spelling,
    /// One for each image token.
    pub(crate) images: Vec<Image>,
}

/// A prompt as the engine takes it.
#[derive(Clone, Debug, Default)]
pub struct Encoded {
    /// With the image token at every position of a picture's block.
    pub ids: Vec<u32>,
    /// Each with the position at which its block starts.
    pub images: Vec<(usize, Image)>,
}

impl From<Vec<u32>> for Encoded {
    fn from(ids: Vec<u32>) -> Self {
        Self { ids, images: Vec::new() }
    }
}

impl Prompt {
    /// For people to read. Tokenizing it again would not keep messages and control tokens apart.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The positions that its pictures take.
    pub fn image_tokens(&self) -> usize {
        self.images.iter().map(|picture| picture.plan().tokens()).sum()
    }

    /// Its token ids.
    pub fn encode(&self, tokenizer: &Tokenizer) -> Result<Encoded> {
        Ok(self.with_images(self.encode_part(0..self.text.len(), tokenizer)?, tokenizer))
    }

    pub(crate) fn encode_part(&self, part: Range<usize>, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let inside = self.controls[self.controls.partition_point(|control| control.start < part.start)..]
            .iter()
            .take_while(|control| control.end <= part.end);
        let (mut ids, mut start, mut controls) = (Vec::new(), part.start, Vec::new());
        for control in inside {
            if self.images.is_empty() || self.text[control.clone()] != *IMAGE[0] {
                controls.push(control.start - start..control.end - start);
                continue;
            }
            ids.extend(
                tokenizer.encode_marked(&self.text[start..control.start], &std::mem::take(&mut controls))?,
            );
            ids.push(IMAGE_PLACEHOLDER);
            start = control.end;
        }
        ids.extend(tokenizer.encode_marked(&self.text[start..part.end], &controls)?);
        Ok(ids)
    }

    /// Gives each picture its block, in the ids of all parts.
    pub(crate) fn with_images(&self, ids: Vec<u32>, tokenizer: &Tokenizer) -> Encoded {
        // No result depends on it.
        let image = IMAGE.into_iter().find_map(|spelling| tokenizer.control(spelling)).unwrap_or(0);
        let (mut encoded, mut images) = (Encoded::default(), self.images.iter());
        for text in ids.split(|&id| id == IMAGE_PLACEHOLDER) {
            encoded.ids.extend(text);
            if let Some(picture) = images.next() {
                encoded.images.push((encoded.ids.len(), picture.clone()));
                encoded.ids.extend(std::iter::repeat_n(image, picture.plan().tokens()));
            }
        }
        encoded
    }

    /// Whether the answer starts inside a reasoning block.
    pub(crate) fn opens_reasoning(&self) -> bool {
        self.controls.last().is_some_and(|last| self.text[last.clone()] == *OPEN)
    }

    /// Puts text with its control tokens in the place of a part, and returns that. It must have no turns yet.
    pub(crate) fn splice(&mut self, part: Range<usize>, new: Self) -> Self {
        let moved = |controls: &[Range<usize>], from: usize, to: usize| {
            Vec::from_iter(controls.iter().map(|control| control.start - from + to..control.end - from + to))
        };
        let [first, end] =
            [part.start, part.end].map(|at| self.controls.partition_point(|own| own.start < at));
        let (text, controls) =
            (self.text[part.clone()].to_owned(), moved(&self.controls[first..end], part.start, 0));
        let later = moved(&self.controls[end..], part.end, part.start + new.text.len());
        self.controls.splice(first.., moved(&new.controls, 0, part.start).into_iter().chain(later));
        self.text.replace_range(part, &new.text);
        Self { text, controls, ..Self::default() }
    }

    pub(crate) fn push_control(&mut self, spelling: &str) {
        self.controls.push(self.text.len()..self.text.len() + spelling.len());
        self.text += spelling;
    }
}
