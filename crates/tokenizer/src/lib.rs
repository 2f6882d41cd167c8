//! Text to token ids and back, from a `tokenizer.json` or a GGUF's keys.
//!
//! Start at [`Tokenizer`]. Invariant: pure Rust, and a control token comes only from a place that the caller names,
//! so that text stays text.

mod from_gguf;
mod splitting;
mod stream;
mod to_gguf;

use std::collections::HashMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use minke_formats::{Checkpoint, Container, Metadata, byte_level_alphabet};
use tokenizers::{AddedVocabulary, DecoderWrapper};

pub use stream::TextStream;
pub use to_gguf::gguf_keys;

/// The patterns go back over a whole run of white space, and their engine panics after ten million steps.
const MAX_BLANK_BYTES: usize = 1 << 22;

/// A result whose error is about a tokenizer.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why text cannot be tokenized. Each message is one line and ends with the way out.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{file} has {what}; pass the model's tokenizer.json with --tokenizer")]
    Unusable { file: String, what: String },
    #[error(
        "the tokenizer of {file} has {what}; run the model as it is, or convert it with llama.cpp's script"
    )]
    Inconvertible { file: String, what: &'static str },
    #[error("the tokenizer has no token {0:?}; pass the model's own with --tokenizer, or use --raw")]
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
    /// Knows no control tokens.
    plain: tokenizers::Tokenizer,
    control_ids: HashMap<String, u32>,
    control_spellings: HashMap<u32, String>,
    control_finder: AhoCorasick,
    /// What the model expects before a raw prompt.
    prefix: Vec<u32>,
    /// For a byte-level vocabulary; others are SentencePiece's.
    byte_of: Option<HashMap<char, u8>>,
}

impl Tokenizer {
    /// The checkpoint's own.
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        match (checkpoint.container(), checkpoint.sidecar("tokenizer.json")) {
            (_, Some(json)) => {
                let mut tokenizer = Self::from_json(checkpoint.name(), json)?;
                // DeepSeek-V2 asks for its first token only here.
                let settings = checkpoint.sidecar_keys("tokenizer_config.json")?;
                if tokenizer.prefix.is_empty()
                    && settings.raw("add_bos_token").is_some_and(|adds| adds == true)
                {
                    tokenizer.prefix.extend(tokenizer.control_for(&settings, "bos_token"));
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
        let prefix = added.map(|(id, _)| *id).collect();
        let controls =
            plain.get_added_tokens_decoder().into_iter().map(|(id, token)| (id, token.content)).collect();
        plain.with_added_vocabulary(AddedVocabulary::new());
        Self::new(file, plain, controls, prefix)
    }

    fn new(
        file: &str,
        plain: tokenizers::Tokenizer,
        mut controls: HashMap<u32, String>,
        prefix: Vec<u32>,
    ) -> Result<Self> {
        controls.retain(|_, spelling| !spelling.is_empty());
        let mut by_id: Vec<_> = controls.iter().map(|(id, spelling)| (spelling.clone(), *id)).collect();
        // Of two tokens with one spelling, the lower id wins.
        by_id.sort_by_key(|&(_, id)| std::cmp::Reverse(id));
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(controls.values());
        let byte_level = matches!(plain.get_decoder(), Some(DecoderWrapper::ByteLevel(_)));
        Ok(Self {
            plain,
            control_ids: by_id.into_iter().collect(),
            control_finder: finder.map_err(|cause| unusable(file, cause))?,
            control_spellings: controls,
            prefix,
            byte_of: byte_level.then(|| byte_level_alphabet().into_iter().zip(0..=255).collect()),
        })
    }

    /// The id of a control token, such as `</think>`.
    pub fn control(&self, spelling: &str) -> Option<u32> {
        self.control_ids.get(spelling).copied()
    }

    /// The one that a `tokenizer_config.json` gives a role, as a string or as an object.
    fn control_for(&self, settings: &Metadata, role: &str) -> Option<u32> {
        let token = settings.raw(role)?;
        self.control(token.get("content").unwrap_or(token).as_str()?)
    }

    /// Whether an id is a control token's.
    pub fn is_control(&self, id: u32) -> bool {
        self.control_spellings.contains_key(&id)
    }

    /// Where `text` spells control tokens.
    pub fn find_controls(&self, text: &str) -> Vec<Range<usize>> {
        self.control_finder.find_iter(text).map(|found| found.range()).collect()
    }

    /// Encodes a raw prompt: every spelling of a control token counts, and a BOS is added if the model expects one.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let ids = self.encode_marked(text, &self.find_controls(text))?;
        Ok(if ids.starts_with(&self.prefix) { ids } else { [&self.prefix[..], &ids].concat() })
    }

    /// Encodes the ascending ranges in `controls` as control tokens, and all the rest as ordinary text.
    pub fn encode_marked(&self, text: &str, controls: &[Range<usize>]) -> Result<Vec<u32>> {
        if text.split(|c: char| !c.is_whitespace()).any(|run| run.len() > MAX_BLANK_BYTES) {
            return Err(Error::Encode(format!(
                "it has more than {MAX_BLANK_BYTES} bytes of white space in a row"
            )));
        }
        let plain = |text: &str| {
            self.plain.encode_fast(text, false).map_err(|cause| Error::Encode(cause.to_string()))
        };
        let (mut ids, mut done) = (Vec::new(), 0);
        for range in controls {
            let spelling = &text[range.clone()];
            ids.extend(plain(&text[done..range.start])?.get_ids());
            ids.push(self.control(spelling).ok_or_else(|| Error::MissingToken(spelling.to_owned()))?);
            done = range.end;
        }
        ids.extend(plain(&text[done..])?.get_ids());
        Ok(ids)
    }

    /// What some tokens spell, with U+FFFD for bytes that are no character.
    pub fn text(&self, ids: &[u32]) -> String {
        String::from_utf8_lossy(&Vec::from_iter(ids.iter().flat_map(|&id| self.bytes(id)))).into_owned()
    }

    /// What a token stands for, which may be part of a character. Empty for an id that pads the vocabulary.
    pub fn bytes(&self, id: u32) -> Vec<u8> {
        if let Some(spelling) = self.control_spellings.get(&id) {
            return spelling.clone().into_bytes();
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
