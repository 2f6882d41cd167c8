//! A rendered prompt, and its tokenization.

use std::ops::Range;

use minke_image::Image;
use minke_tokenizer::Tokenizer;

use crate::parser::{OPEN, Tags};
use crate::{CallFormat, Result};

/// The spellings of the image token, which differ between releases. A prompt's text always has the first.
pub(crate) const IMAGE: [&str; 2] = ["<｜deepseek_image｜>", "<｜image｜>"];
/// Stands for an image until the ids are complete. The real image token cannot, since a cached answer may contain it.
const IMAGE_PLACEHOLDER: u32 = u32::MAX;

/// A rendered conversation.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    pub(crate) text: String,
    /// The byte ranges in `text` of the control tokens that the template wrote.
    pub(crate) controls: Vec<Range<usize>>,
    /// The byte range of each earlier answer, if it is known: from the end of the prompt that led to it up to its stop
    /// token.
    pub(crate) turns: Vec<Option<Range<usize>>>,
    pub(crate) call_format: CallFormat,
    /// The tags around the answer's reasoning, if a Jinja template has some and the prompt has none of the answer's text.
    pub(crate) tags: Option<Tags>,
    /// Whether the prompt ends between the `tags`.
    pub(crate) is_within_tags: bool,
    /// One image for each image token in `text`.
    pub(crate) images: Vec<Image>,
}

/// A prompt as the engine takes it.
#[derive(Clone, Debug, Default)]
pub struct Encoded {
    /// The token ids. The image token is repeated for every position that an image takes.
    pub ids: Vec<u32>,
    /// Each image, with its first position in `ids`.
    pub images: Vec<(usize, Image)>,
}

impl From<Vec<u32>> for Encoded {
    fn from(ids: Vec<u32>) -> Self {
        Self { ids, images: Vec::new() }
    }
}

impl Prompt {
    /// The prompt as text, for people to read. Tokenizing it again would not keep messages and control tokens apart.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The number of token positions that the prompt's images take.
    pub fn image_tokens(&self) -> usize {
        self.images.iter().map(|image| image.plan().tokens()).sum()
    }

    /// Tokenizes the prompt.
    pub fn encode(&self, tokenizer: &Tokenizer) -> Result<Encoded> {
        Ok(self.with_images(self.encode_part(0..self.text.len(), tokenizer)?, tokenizer))
    }

    pub(crate) fn encode_part(&self, part: Range<usize>, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let inside = self.controls[self.controls.partition_point(|control| control.start < part.start)..]
            .iter()
            .take_while(|control| control.end <= part.end);
        let mut ids = Vec::new();
        let mut start = part.start;
        let mut controls = Vec::new();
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

    /// Expands each image placeholder in the whole prompt's ids to the image's run of image tokens.
    pub(crate) fn with_images(&self, ids: Vec<u32>, tokenizer: &Tokenizer) -> Encoded {
        // Any id will do, since the image's embeddings replace the token's.
        let image_token = IMAGE.into_iter().find_map(|spelling| tokenizer.control(spelling)).unwrap_or(0);
        let mut encoded = Encoded::default();
        let mut images = self.images.iter();
        for text in ids.split(|&id| id == IMAGE_PLACEHOLDER) {
            encoded.ids.extend(text);
            if let Some(image) = images.next() {
                encoded.images.push((encoded.ids.len(), image.clone()));
                encoded.ids.extend(std::iter::repeat_n(image_token, image.plan().tokens()));
            }
        }
        encoded
    }

    /// Whether the answer starts inside a reasoning block.
    pub(crate) fn opens_reasoning(&self) -> bool {
        match self.tags {
            Some(_) => self.is_within_tags,
            None => self.controls.last().is_some_and(|last| self.text[last.clone()] == *OPEN),
        }
    }

    /// Whether only white space follows the last `tag`.
    pub(crate) fn ends_with(&self, tag: &str) -> bool {
        self.text.trim_end().ends_with(tag)
    }

    /// Replaces a byte range by `new`, control tokens included, and returns what was there. No range of `turns` may follow it.
    pub(crate) fn splice(&mut self, part: Range<usize>, new: Self) -> Self {
        let moved = |controls: &[Range<usize>], from: usize, to: usize| {
            Vec::from_iter(controls.iter().map(|control| control.start - from + to..control.end - from + to))
        };
        let [first, end] =
            [part.start, part.end].map(|at| self.controls.partition_point(|control| control.start < at));
        let text = self.text[part.clone()].to_owned();
        let controls = moved(&self.controls[first..end], part.start, 0);
        let later = moved(&self.controls[end..], part.end, part.start + new.text.len());
        self.controls.splice(first.., moved(&new.controls, 0, part.start).into_iter().chain(later));
        self.text.replace_range(part, &new.text);
        Self { text, controls, ..Self::default() }
    }

    /// Appends a tag: as a control token if the vocabulary has one for it, and otherwise as text.
    pub(crate) fn push_tag(&mut self, tag: &str, tokenizer: &Tokenizer) {
        match tokenizer.control(tag) {
            Some(_) => self.push_control(tag),
            None => self.text += tag,
        }
    }

    pub(crate) fn push_control(&mut self, spelling: &str) {
        self.controls.push(self.text.len()..self.text.len() + spelling.len());
        self.text += spelling;
    }
}
