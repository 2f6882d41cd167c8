//! Tokenization and detokenization, from a GGUF's keys, a `tokenizer.json`, a `tekken.json` or a `tokenizer.model`.
//!
//! Start at [`Tokenizer`]. Invariant: pure Rust, and a control token (a special token, or markup such as `<think>`)
//! comes only from a place that the caller names, so that a user's text cannot inject one.

mod added;
mod encode;
mod from_gguf;
mod from_json;
mod from_sentencepiece;
mod from_tekken;
mod pre_tokenizer;
mod sentencepiece;
mod stream;
mod to_gguf;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use minke_formats::{Checkpoint, Container, Metadata, byte_level_alphabet};
use tokenizers::{AddedToken, DecoderWrapper};

use crate::added::{Finder, is_control};
use crate::sentencepiece::{SPACE, SentencePiece, fallback_byte};
pub use stream::TextStream;
pub use to_gguf::gguf_keys;

/// A result whose error is about a tokenizer.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why text cannot be tokenized. Where the way out is a setting, the front end adds it in its own terms.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{file} has {what}")]
    Unusable { file: String, what: String },
    #[error(
        "the tokenizer of {file} has {what}; run the model as it is, or convert it with llama.cpp's script"
    )]
    Inconvertible { file: String, what: &'static str },
    #[error("the tokenizer has no token {0:?}")]
    MissingToken(String),
    #[error("cannot tokenize the text ({0}); split up its longest unbroken run")]
    Encode(String),
    #[error(transparent)]
    File(#[from] minke_formats::Error),
}

/// `what` continues "FILE has …".
fn unsupported(file: &str, what: impl Into<String>) -> Error {
    Error::Unusable { file: file.to_owned(), what: what.into() }
}

fn unusable(file: &str, cause: impl ToString) -> Error {
    unsupported(file, format!("a damaged tokenizer ({})", cause.to_string().escape_debug()))
}

/// A tokenizer as a file describes it. Each field is the [`Tokenizer`]'s of the same name.
struct Definition {
    plain: tokenizers::Tokenizer,
    added: BTreeMap<u32, AddedToken>,
    sentencepiece: Option<SentencePiece>,
    prefix: Vec<u32>,
    suffix: Vec<u32>,
}

/// A vocabulary and its rules.
pub struct Tokenizer {
    /// The library's tokenizer with its added tokens removed, since the finders below match those.
    plain: tokenizers::Tokenizer,
    /// For a SentencePiece vocabulary, the rules that take the place of a pre-tokenizer.
    sentencepiece: Option<SentencePiece>,
    added: BTreeMap<u32, AddedToken>,
    /// Finds the added tokens that are matched before the text is normalised.
    raw_finder: Finder,
    /// Finds the added tokens that are matched after the text is normalised.
    normalized_finder: Finder,
    control_ids: HashMap<String, u32>,
    control_finder: AhoCorasick,
    /// Whether the pre-tokenizer is one of those that GGUFs name.
    has_known_rules: OnceLock<bool>,
    /// The tokens that the model expects before a raw prompt: usually a BOS, or none.
    prefix: Vec<u32>,
    /// The tokens that the files put after a text: an EOS for many embedding models, and otherwise none.
    suffix: Vec<u32>,
    /// The byte that each character stands for in a byte-level BPE vocabulary. `None` for a SentencePiece vocabulary.
    byte_of: Option<HashMap<char, u8>>,
}

impl Tokenizer {
    /// Loads a checkpoint's tokenizer, from the first that it has of a `tokenizer.json`, GGUF keys, a `tekken.json` and a
    /// `tokenizer.model`.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let definition = if let Some(json) = checkpoint.sidecar("tokenizer.json") {
            from_json::read(checkpoint, json)?
        } else if checkpoint.container() == Container::Gguf {
            from_gguf::read(checkpoint)?
        } else if let Some(json) = checkpoint.native_tokenizer("tekken.json") {
            from_tekken::read(checkpoint.name(), json)?
        } else if let Some(model) = checkpoint.native_tokenizer("tokenizer.model") {
            from_sentencepiece::read(checkpoint, model)?
        } else {
            return Err(unsupported(checkpoint.name(), "no tokenizer.json, tekken.json or tokenizer.model"));
        };
        Self::new(checkpoint.name(), definition)
    }

    /// Parses a `tokenizer.json`. `file` names it in errors.
    pub fn from_json(file: &str, json: &str) -> Result<Self> {
        Self::new(file, from_json::parse(file, json, None)?)
    }

    fn new(file: &str, definition: Definition) -> Result<Self> {
        let Definition { plain, mut added, sentencepiece, prefix, suffix } = definition;
        added.retain(|_, token| !token.content.is_empty());
        let mut raw = Vec::new();
        let mut normalized = Vec::new();
        for (&id, token) in &added {
            if token.normalized {
                let pattern =
                    encode::normalize(&plain, &token.content).map_err(|cause| unusable(file, cause))?;
                let pattern =
                    pattern.map_or_else(|| token.content.clone(), |pattern| pattern.get().to_owned());
                normalized.push((pattern, id, token.clone()));
            } else {
                raw.push((token.content.clone(), id, token.clone()));
            }
        }
        // Of two tokens with one spelling, the lower id wins.
        let controls = added.iter().rev().filter(|(_, token)| is_control(token));
        let control_ids = HashMap::from_iter(controls.map(|(&id, token)| (token.content.clone(), id)));
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(control_ids.keys());
        let byte_level = matches!(plain.get_decoder(), Some(DecoderWrapper::ByteLevel(_)));
        Ok(Self {
            plain,
            sentencepiece,
            added,
            raw_finder: Finder::new(raw).map_err(|cause| unusable(file, cause))?,
            normalized_finder: Finder::new(normalized).map_err(|cause| unusable(file, cause))?,
            control_ids,
            control_finder: finder.map_err(|cause| unusable(file, cause))?,
            has_known_rules: OnceLock::new(),
            prefix,
            suffix,
            byte_of: byte_level.then(|| byte_level_alphabet().into_iter().zip(0..=255).collect()),
        })
    }

    /// The id of a control token, such as `</think>`.
    pub fn control(&self, spelling: &str) -> Option<u32> {
        self.control_ids.get(spelling).copied()
    }

    /// The id of the control token that a `tokenizer_config.json` gives a role such as `bos_token`, as a string or as
    /// an object.
    pub fn control_for(&self, settings: &Metadata, role: &str) -> Option<u32> {
        self.control(spelling_for(settings, role)?)
    }

    /// Whether an id is a control token's.
    pub fn is_control(&self, id: u32) -> bool {
        self.added.get(&id).is_some_and(is_control)
    }

    /// Where `text` spells control tokens.
    pub fn find_controls(&self, text: &str) -> Vec<Range<usize>> {
        self.control_finder.find_iter(text).map(|found| found.range()).collect()
    }

    /// Whether encoding puts a space before a text, as SentencePiece does. A model then starts an answer with a space that
    /// is no part of it.
    pub fn adds_leading_space(&self) -> bool {
        self.encode_marked("a", &[]).is_ok_and(|ids| self.text(&ids).starts_with(' '))
    }

    /// Detokenizes `ids`, with U+FFFD for bytes that are not valid UTF-8. A leading space is kept, since the ids may
    /// continue a text.
    pub fn text(&self, ids: &[u32]) -> String {
        String::from_utf8_lossy(&Vec::from_iter(ids.iter().flat_map(|&id| self.bytes(id)))).into_owned()
    }

    /// A token's bytes, which may be part of a character. Empty for an id that pads the vocabulary.
    pub fn bytes(&self, id: u32) -> Vec<u8> {
        if let Some(token) = self.added.get(&id) {
            let has_escaped_spaces = self.sentencepiece.is_some() && !is_control(token);
            let text =
                if has_escaped_spaces { token.content.replace(SPACE, " ") } else { token.content.clone() };
            return text.into_bytes();
        }
        let token = self.plain.id_to_token(id).unwrap_or_default();
        let decoded = match &self.byte_of {
            Some(byte_of) => token.chars().map(|c| byte_of.get(&c).copied()).collect(),
            None => fallback_byte(&token).map(|byte| vec![byte]),
        };
        decoded.unwrap_or_else(|| token.replace(SPACE, " ").into_bytes())
    }
}

/// The token that a `tokenizer_config.json` gives a role such as `bos_token`, as a string or as an object.
fn spelling_for<'a>(settings: &'a Metadata, role: &str) -> Option<&'a str> {
    let token = settings.raw(role)?;
    token.get("content").unwrap_or(token).as_str()
}
