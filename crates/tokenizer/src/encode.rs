//! From text to ids, in the stages of the `tokenizers` library: added tokens, normalising, pre-tokenization (splitting
//! into words), and BPE merging.

use std::ops::Range;

use tokenizers::normalizer::Range as Offsets;
use tokenizers::{
    Model, NormalizedString, Normalizer, NormalizerWrapper, OffsetReferential, OffsetType,
    PreTokenizedString, PreTokenizer,
};
use unicode_normalization_alignments::UnicodeNormalization;

use crate::added::Piece;
use crate::pre_tokenizer::PreTokenizerSpec;
use crate::sentencepiece::{self, SentencePiece};
use crate::{Error, Result, Tokenizer};

/// The longest word. Merging takes about 100 times a word's size in memory. The patterns also backtrack over a whole
/// run of white space, and the regex engine panics after ten million steps.
const MAX_WORD_BYTES: usize = 1 << 22;
/// Pre-tokenization takes over 100 times the text's size in memory, so a long text is processed in chunks of this size.
const CHUNK_BYTES: usize = 1 << 18;
/// The last words of a chunk may depend on the text after it, and are left for the next chunk.
const UNSETTLED_WORDS: usize = 4;
/// A text of up to this size is encoded outright, since an estimate would save little.
const MIN_ESTIMATED_BYTES: usize = 1 << 20;
const SAMPLE_BYTES: usize = 1 << 16;

impl Tokenizer {
    /// Encodes a raw prompt: every spelling of a control token counts, and a BOS is added if the model expects one.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode_with(text, &|_, _| true)?;
        Ok(if ids.starts_with(&self.prefix) { ids } else { [&self.prefix[..], &ids].concat() })
    }

    /// Encodes ordinary text between the special tokens that the model's files declare, such as a BOS before it and an
    /// EOS after it. This is the input of an embedding model. A control token that `text` spells stays text.
    pub fn encode_with_special_tokens(&self, text: &str) -> Result<Vec<u32>> {
        Ok([&self.prefix[..], &self.encode_marked(text, &[])?, &self.suffix].concat())
    }

    /// Encodes the ascending ranges in `controls` as control tokens, and all the rest as ordinary text.
    pub fn encode_marked(&self, text: &str, controls: &[Range<usize>]) -> Result<Vec<u32>> {
        let mut marked = Vec::new();
        for range in controls {
            let spelling = &text[range.clone()];
            marked.push((
                range.end,
                self.control(spelling).ok_or_else(|| Error::MissingToken(spelling.to_owned()))?,
            ));
        }
        self.encode_with(text, &|id, end| marked.binary_search(&(end, id)).is_ok())
    }

    /// Estimates a long text's number of tokens if that is well above `limit`, and otherwise returns `None`. It encodes
    /// only enough of the text to know that.
    pub fn estimate_if_beyond(&self, text: &str, limit: usize) -> Result<Option<usize>> {
        let mut tokens = 0;
        let mut done = 0;
        while text.len() > MIN_ESTIMATED_BYTES.max(limit) && done < text.len() {
            let sample = &text[done..text.floor_char_boundary(done + SAMPLE_BYTES)];
            tokens += self.encode(sample)?.len();
            done += sample.len();
            if tokens > limit + limit / 8 {
                return Ok(Some((tokens as f64 * text.len() as f64 / done as f64) as usize));
            }
        }
        Ok(None)
    }

    /// `allows(id, end)` says whether that control token may end at that byte offset.
    fn encode_with(&self, text: &str, allows: &dyn Fn(u32, usize) -> bool) -> Result<Vec<u32>> {
        if text.split(|c: char| !c.is_whitespace()).any(|run| run.len() > MAX_WORD_BYTES) {
            return Err(Error::Encode(format!(
                "it has more than {MAX_WORD_BYTES} bytes of white space in a row"
            )));
        }
        let mut ids = Vec::new();
        for piece in self.raw_finder.split(text, allows) {
            let range = match piece {
                Piece::Token(id) => {
                    ids.push(id);
                    continue;
                }
                Piece::Text(range) => range,
            };
            let original = &text[range.clone()];
            // The library keeps each byte's origin, in many times the text's size. Only added tokens need that.
            if matches!(normalizer(&self.plain), Some(NormalizerWrapper::NFC(_)))
                && self.normalized_finder.is_empty()
            {
                let composed: String = original.nfc().map(|(character, _)| character).collect();
                self.encode_words(&composed, range.start == 0, &mut ids)?;
                continue;
            }
            let normalized = normalize(&self.plain, original).map_err(failure)?;
            let segment = normalized.as_ref().map_or(original, NormalizedString::get);
            // Where a part of the segment lies in `text`.
            let original_range = |part: Range<usize>| {
                let converted = normalized
                    .as_ref()
                    .and_then(|text| text.convert_offsets(Offsets::Normalized(part.clone())));
                let part = converted.unwrap_or(part);
                range.start + part.start..range.start + part.end
            };
            for piece in
                self.normalized_finder.split(segment, &|id, end| allows(id, original_range(end - 1..end).end))
            {
                match piece {
                    Piece::Token(id) => ids.push(id),
                    Piece::Text(part) => {
                        let is_first = original_range(part.start..part.start + 1).start == 0;
                        self.encode_words(&segment[part], is_first, &mut ids)?;
                    }
                }
            }
        }
        Ok(ids)
    }

    /// Encodes normalised text that has no added token. `is_first` says that it starts the whole text.
    fn encode_words(&self, mut text: &str, is_first: bool, ids: &mut Vec<u32>) -> Result<()> {
        if let Some(rules) = &self.sentencepiece {
            return self.encode_sentencepiece(rules, text, is_first, ids);
        }
        // Only known pre-tokenizers are chunked: others may treat the start of a text specially.
        let is_chunked = text.len() > CHUNK_BYTES
            && *self
                .has_known_rules
                .get_or_init(|| PreTokenizerSpec::splitting_like(&self.plain).next().is_some());
        let mut chunk_bytes = if is_chunked { CHUNK_BYTES } else { usize::MAX };
        // Metaspace tells the start of the whole text by its offset being 0.
        let shift = usize::from(!is_first);
        while !text.is_empty() {
            let part = &text[..text.floor_char_boundary(chunk_bytes)];
            let shifted =
                NormalizedString::from([&" "[..shift], part].concat()).slice(Offsets::Original(shift..));
            let mut words = PreTokenizedString::from(shifted.expect("the range is within the text"));
            if let Some(rules) = self.plain.get_pre_tokenizer() {
                rules.pre_tokenize(&mut words).map_err(failure)?;
            }
            let words = words.get_splits(OffsetReferential::Original, OffsetType::Byte);
            if is_chunked && words.iter().any(|(_, (start, end), _)| end - start > MAX_WORD_BYTES) {
                return Err(word_too_long());
            }
            let settled =
                words.len().saturating_sub(if part.len() < text.len() { UNSETTLED_WORDS } else { 0 });
            for (word, ..) in &words[..settled] {
                self.encode_word(word, ids)?;
            }
            text = words.get(settled).map_or("", |(_, (start, _), _)| &text[start - shift..]);
            chunk_bytes = if settled == 0 { chunk_bytes.saturating_mul(2) } else { CHUNK_BYTES };
        }
        Ok(())
    }

    fn encode_sentencepiece(
        &self,
        rules: &SentencePiece,
        text: &str,
        is_first: bool,
        ids: &mut Vec<u32>,
    ) -> Result<()> {
        let mut text_ids = Vec::new();
        rules.for_each_word(text, is_first, |word| {
            // An escaped space takes three bytes.
            if word.len() > MAX_WORD_BYTES && word.chars().count() > MAX_WORD_BYTES {
                return Err(word_too_long());
            }
            let Some(ranks) = &rules.ranks else { return self.encode_word(word, &mut text_ids) };
            let model = self.plain.get_model();
            for part in sentencepiece::merge(word, model, ranks) {
                match model.token_to_id(part).filter(|&id| !self.is_control(id)) {
                    Some(id) => text_ids.push(id),
                    None => self.encode_word(part, &mut text_ids)?,
                }
            }
            Ok(())
        })?;
        // A run of unknown characters is one token.
        text_ids.dedup_by(|next, last| next == last && rules.unknown == Some(*last));
        ids.append(&mut text_ids);
        Ok(())
    }

    /// Merges one word with the library's model.
    fn encode_word(&self, word: &str, ids: &mut Vec<u32>) -> Result<()> {
        let tokenize = |text: &str| self.plain.get_model().tokenize(text).map_err(failure);
        for token in tokenize(word)? {
            let is_spelled = || word.get(token.offsets.0..token.offsets.1) == Some(&token.value);
            if !(self.is_control(token.id) && is_spelled()) {
                ids.push(token.id);
                continue;
            }
            // Some vocabularies also list their control tokens as words, which merging can then make of a user's text.
            for character in token.value.split_inclusive(|_| true) {
                ids.extend(tokenize(character)?.iter().map(|token| token.id));
            }
        }
        Ok(())
    }
}

/// The tokenizer's normaliser, unless it is an empty sequence of steps.
pub(crate) fn normalizer(plain: &tokenizers::Tokenizer) -> Option<&NormalizerWrapper> {
    match plain.get_normalizer()? {
        NormalizerWrapper::Sequence(steps) if steps.as_ref().len() < 2 => steps.as_ref().first(),
        normalizer => Some(normalizer),
    }
}

/// `None` if the tokenizer leaves all text as it is.
pub(crate) fn normalize(
    plain: &tokenizers::Tokenizer,
    text: &str,
) -> tokenizers::Result<Option<NormalizedString>> {
    let Some(normalizer) = normalizer(plain) else { return Ok(None) };
    let mut normalized = NormalizedString::from(text);
    normalizer.normalize(&mut normalized)?;
    Ok(Some(normalized))
}

fn word_too_long() -> Error {
    Error::Encode(format!("it has a word of more than {MAX_WORD_BYTES} bytes"))
}

fn failure(cause: tokenizers::Error) -> Error {
    Error::Encode(cause.to_string())
}
