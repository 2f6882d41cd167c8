//! Tokenization and detokenization, from a `tokenizer.json` or a GGUF's keys.
//!
//! Start at [`Tokenizer`]. Invariant: pure Rust, and a control token (a special token, or markup such as `<think>`)
//! comes only from a place that the caller names, so that a user's text cannot inject one.

mod added;
mod encode;
mod from_gguf;
mod pre_tokenizer;
mod stream;
mod to_gguf;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use minke_formats::{Checkpoint, Container, Metadata, byte_level_alphabet};
use tokenizers::{AddedToken, AddedVocabulary, DecoderWrapper};

use crate::added::{Finder, is_control};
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

fn unusable(file: &str, cause: impl ToString) -> Error {
    Error::Unusable {
        file: file.to_owned(),
        what: format!("a damaged tokenizer ({})", cause.to_string().escape_debug()),
    }
}

/// A vocabulary and its rules.
pub struct Tokenizer {
    /// The library's tokenizer with its added tokens removed, since the finders below match those.
    plain: tokenizers::Tokenizer,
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
    /// Loads a checkpoint's tokenizer, from its `tokenizer.json` or else its GGUF keys.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        match (checkpoint.container(), checkpoint.sidecar("tokenizer.json")) {
            (_, Some(json)) => {
                let mut tokenizer = Self::from_json(checkpoint.name(), json)?;
                // DeepSeek-V2 asks for a BOS only in this file.
                let settings = checkpoint.sidecar_keys("tokenizer_config.json")?;
                if tokenizer.prefix.is_empty()
                    && settings.raw("add_bos_token").is_some_and(|enabled| enabled == true)
                {
                    tokenizer.prefix.extend(tokenizer.control_for(&settings, "bos_token"));
                }
                if tokenizer.suffix.is_empty()
                    && settings.raw("add_eos_token").is_some_and(|enabled| enabled == true)
                {
                    tokenizer.suffix.extend(tokenizer.control_for(&settings, "eos_token"));
                }
                Ok(tokenizer)
            }
            (Container::Gguf, None) => from_gguf::read(checkpoint),
            (_, None) => Err(Error::Unusable {
                file: checkpoint.name().to_owned(),
                what: "no tokenizer.json".to_owned(),
            }),
        }
    }

    /// Parses a `tokenizer.json`. `file` names it in errors.
    pub fn from_json(file: &str, json: &str) -> Result<Self> {
        let mut plain = tokenizers::Tokenizer::from_bytes(json).map_err(|cause| unusable(file, cause))?;
        plain.with_padding(None).with_truncation(None).map_err(|cause| unusable(file, cause))?;
        let probe = plain.encode("a", true).map_err(|cause| unusable(file, cause))?;
        let added =
            probe.get_ids().iter().zip(probe.get_special_tokens_mask()).take_while(|(_, added)| **added == 1);
        let prefix: Vec<u32> = added.map(|(id, _)| *id).collect();
        let rest = probe.get_ids().iter().zip(probe.get_special_tokens_mask()).skip(prefix.len());
        let suffix = rest.filter(|(_, added)| **added == 1).map(|(id, _)| *id).collect();
        let added = plain.get_added_tokens_decoder().into_iter().collect();
        plain.with_added_vocabulary(AddedVocabulary::new());
        Ok(Self { suffix, ..Self::new(file, plain, added, prefix)? })
    }

    fn new(
        file: &str,
        plain: tokenizers::Tokenizer,
        mut added: BTreeMap<u32, AddedToken>,
        prefix: Vec<u32>,
    ) -> Result<Self> {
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
            added,
            raw_finder: Finder::new(raw).map_err(|cause| unusable(file, cause))?,
            normalized_finder: Finder::new(normalized).map_err(|cause| unusable(file, cause))?,
            control_ids,
            control_finder: finder.map_err(|cause| unusable(file, cause))?,
            has_known_rules: OnceLock::new(),
            prefix,
            suffix: Vec::new(),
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
        let token = settings.raw(role)?;
        self.control(token.get("content").unwrap_or(token).as_str()?)
    }

    /// Whether an id is a control token's.
    pub fn is_control(&self, id: u32) -> bool {
        self.added.get(&id).is_some_and(is_control)
    }

    /// Where `text` spells control tokens.
    pub fn find_controls(&self, text: &str) -> Vec<Range<usize>> {
        self.control_finder.find_iter(text).map(|found| found.range()).collect()
    }

    /// Detokenizes `ids`, with U+FFFD for bytes that are not valid UTF-8.
    pub fn text(&self, ids: &[u32]) -> String {
        String::from_utf8_lossy(&Vec::from_iter(ids.iter().flat_map(|&id| self.bytes(id)))).into_owned()
    }

    /// A token's bytes, which may be part of a character. Empty for an id that pads the vocabulary.
    pub fn bytes(&self, id: u32) -> Vec<u8> {
        if let Some(token) = self.added.get(&id) {
            return token.content.clone().into_bytes();
        }
        let token = self.plain.id_to_token(id).unwrap_or_default();
        let decoded = match &self.byte_of {
            Some(byte_of) => token.chars().map(|c| byte_of.get(&c).copied()).collect(),
            None => {
                let hex = token.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
                hex.and_then(|hex| u8::from_str_radix(hex, 16).ok()).map(|byte| vec![byte])
            }
        };
        decoded.unwrap_or_else(|| token.replace('▁', " ").into_bytes())
    }
}
