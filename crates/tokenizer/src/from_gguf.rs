//! Reads a tokenizer from a GGUF's keys: byte-level BPE (`gpt2`), or SentencePiece (`llama`).

use std::collections::BTreeMap;

use minke_formats::{Checkpoint, Metadata};
use tokenizers::AddedToken;
use tokenizers::models::bpe::Vocab;

use crate::pre_tokenizer::PreTokenizerSpec;
use crate::sentencepiece::{
    self, BYTE, CONTROL, NORMAL, Piece, SpacePrefix, UNUSED, USER_DEFINED, fallback_byte,
};
use crate::{Definition, Result, unsupported, unusable};

/// Metaspace's `prepend_scheme`, which newer converters record.
pub(crate) const PREPEND_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
/// Marks [`SpacePrefix::Legacy`]. llama.cpp has no key for it, since it knows no other scheme for SentencePiece.
pub(crate) const LEGACY_PREFIX: &str = "tokenizer.minke.legacy_prefix";

pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Definition> {
    let file = checkpoint.name();
    let keys = checkpoint.config();
    match keys.optional("tokenizer.ggml.model")? {
        Some("gpt2") => read_byte_level(file, keys),
        Some("llama") => read_sentencepiece(file, keys),
        None | Some("none" | "no_vocab") => Err(unsupported(file, "no tokenizer")),
        Some(other) => Err(unsupported(file, format!("a tokenizer of the unsupported kind {other:?}"))),
    }
}

fn read_byte_level(file: &str, keys: &Metadata) -> Result<Definition> {
    // A wrong pre-tokenizer gives valid ids and worse answers, so it is never guessed. Each DeepSeek family has only one.
    let name = match (keys.optional("tokenizer.ggml.pre")?, keys.optional("general.architecture")?) {
        // llama.cpp's converter mistakes Granite's tokenizer for Refact's, which differs in white space before a digit.
        (Some("refact"), Some("granite" | "granitemoe")) => "gpt-2",
        (Some(name), _) => name,
        (None, Some("deepseek4" | "deepseek41")) => "deepseek-v3",
        (None, Some("deepseek2")) => "deepseek-llm",
        (None, _) => {
            return Err(unsupported(file, "no tokenizer.ggml.pre, which says how its text is split"));
        }
    };
    let Some(spec) = PreTokenizerSpec::named(name) else {
        return Err(unsupported(file, format!("the unknown pre-tokenizer {name:?}")));
    };

    // ds4's V4.1 files list the tokens of the chat format as ordinary ones.
    let is_ds4_v41 = keys.raw("deepseek41.engram.encoding").is_some();
    let is_unmarked =
        |token: &str| is_ds4_v41 && (token.contains('｜') || ["<think>", "</think>"].contains(&token));
    let mut vocabulary = Vocab::default();
    let mut added = BTreeMap::new();
    for (id, Piece { text, kind, .. }) in (0..).zip(pieces(keys, &[])?) {
        if matches!(kind, CONTROL | USER_DEFINED) || is_unmarked(text) {
            added.insert(id, AddedToken::from(text, kind != USER_DEFINED).normalized(false));
        } else if kind != UNUSED {
            vocabulary.entry(text.to_owned()).or_insert(id);
        }
    }
    let merges = keys.optional::<Vec<&str>>("tokenizer.ggml.merges")?.unwrap_or_default().into_iter();
    // A merge that involves an added token would let text spell one.
    let merges = merges.filter_map(|merge| merge.split_once(' ')).filter(|&(left, right)| {
        [left, right, &[left, right].concat()].iter().all(|&token| vocabulary.contains_key(token))
    });
    let merges = merges.map(|(left, right)| (left.to_owned(), right.to_owned())).collect();
    Ok(Definition {
        plain: spec.tokenizer(vocabulary, merges).map_err(|cause| unusable(file, cause))?,
        added,
        sentencepiece: None,
        prefix: requested(keys, "bos", spec.adds_bos, None)?,
        suffix: requested(keys, "eos", false, None)?,
    })
}

fn read_sentencepiece(file: &str, keys: &Metadata) -> Result<Definition> {
    let scores: Vec<f32> = keys.optional("tokenizer.ggml.scores")?.unwrap_or_default();
    let mut pieces = pieces(keys, &scores)?;
    if !scores.is_empty() && scores.len() < pieces.len() {
        return Err(unusable(file, format!("{} scores for {} tokens", scores.len(), pieces.len())));
    }
    // Text that spells `<0x41>` must not merge into that token, even if the file has no types.
    for piece in pieces.iter_mut().filter(|piece| fallback_byte(piece.text).is_some()) {
        piece.kind = BYTE;
    }
    let space_prefix = match keys.optional(PREPEND_SCHEME)? {
        _ if keys.optional("tokenizer.ggml.add_space_prefix")? == Some(false) => SpacePrefix::Never,
        Some("never") => SpacePrefix::Never,
        Some("first") => SpacePrefix::First,
        Some("always") => SpacePrefix::Always,
        Some(_) => return Err(keys.bad(PREPEND_SCHEME, "always, first or never").into()),
        None if keys.optional(LEGACY_PREFIX)? == Some(true) => SpacePrefix::Legacy,
        None => SpacePrefix::Unnamed,
    };
    // The defaults are llama.cpp's.
    Ok(Definition {
        prefix: requested(keys, "bos", true, Some(1))?,
        suffix: requested(keys, "eos", false, Some(2))?,
        ..sentencepiece::define(file, &pieces, space_prefix)?
    })
}

fn pieces<'a>(keys: &'a Metadata, scores: &[f32]) -> Result<Vec<Piece<'a>>> {
    let types: Vec<u32> = keys.optional("tokenizer.ggml.token_type")?.unwrap_or_default();
    let piece = |(id, text): (usize, &'a str)| {
        // Older converters gave the padding of the vocabulary other types than "unused".
        let is_padding = text.starts_with("[PAD") && text == format!("[PAD{id}]");
        let kind = if is_padding { UNUSED } else { types.get(id).map_or(NORMAL, |&kind| kind as i32) };
        Piece { text, score: scores.get(id).copied().unwrap_or_default(), kind }
    };
    Ok(keys.get::<Vec<&str>>("tokenizer.ggml.tokens")?.into_iter().enumerate().map(piece).collect())
}

/// The `bos` or `eos` token, if the keys ask for it to be added to a text.
fn requested(keys: &Metadata, role: &str, by_default: bool, default_id: Option<u32>) -> Result<Vec<u32>> {
    let is_added = keys.optional(&format!("tokenizer.ggml.add_{role}_token"))?.unwrap_or(by_default);
    let id = keys.optional(&format!("tokenizer.ggml.{role}_token_id"))?.or(default_id);
    Ok(Vec::from_iter(id.filter(|_| is_added)))
}
