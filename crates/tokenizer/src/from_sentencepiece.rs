//! Reads SentencePiece's own `tokenizer.model`, and the tokens that the files beside it add.

use std::collections::BTreeMap;

use minke_formats::{Checkpoint, Metadata, decode_text};
use prost::Message;
use serde::Deserialize;
use tokenizers::AddedToken;

use crate::added::is_control;
use crate::from_json::{llama_space_prefix, requested};
use crate::sentencepiece::{self, Piece, SpacePrefix};
use crate::{Definition, Result, unsupported, unusable};

/// The `model_type` of BPE.
const BPE: i32 = 2;

// The fields that are read, with the numbers and defaults of SentencePiece's `sentencepiece_model.proto`.
#[derive(Message)]
struct ModelProto {
    #[prost(message, repeated, tag = "1")]
    pieces: Vec<PieceProto>,
    #[prost(message, required, tag = "2")]
    trainer: TrainerSpec,
    #[prost(message, required, tag = "3")]
    normalizer: NormalizerSpec,
}

#[derive(Message)]
struct PieceProto {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(float, tag = "2")]
    score: f32,
    #[prost(int32, optional, tag = "3", default = "1")]
    kind: Option<i32>,
}

#[derive(Message)]
struct TrainerSpec {
    #[prost(int32, optional, tag = "3", default = "1")]
    model_type: Option<i32>,
    #[prost(bool, tag = "24")]
    treat_whitespace_as_suffix: bool,
    #[prost(int32, optional, tag = "41", default = "1")]
    bos_id: Option<i32>,
}

#[derive(Message)]
struct NormalizerSpec {
    #[prost(bytes = "vec", tag = "2")]
    precompiled_charsmap: Vec<u8>,
    #[prost(bool, optional, tag = "3", default = "true")]
    add_dummy_prefix: Option<bool>,
    #[prost(bool, optional, tag = "4", default = "true")]
    remove_extra_whitespaces: Option<bool>,
}

pub(crate) fn read(checkpoint: &Checkpoint, bytes: &[u8]) -> Result<Definition> {
    let file = checkpoint.name();
    let refuse = |what| Err(unsupported(file, format!("a tokenizer.model {what}")));
    let Some(model) = ModelProto::decode(bytes).ok().filter(|model| !model.pieces.is_empty()) else {
        return refuse("that is damaged, or is not SentencePiece's");
    };
    let ModelProto { pieces, trainer, normalizer } = model;
    if trainer.model_type() != BPE {
        return refuse("of another type than BPE");
    }
    if !normalizer.precompiled_charsmap.is_empty()
        || normalizer.remove_extra_whitespaces()
        || trainer.treat_whitespace_as_suffix
    {
        return refuse("with rules for normalising text");
    }

    let settings = checkpoint.sidecar_keys("tokenizer_config.json")?;
    let is_off = |key| settings.raw(key).is_some_and(|enabled| enabled == false);
    let space_prefix = match llama_space_prefix(checkpoint, &settings) {
        Some(space_prefix) => space_prefix,
        None if !normalizer.add_dummy_prefix() => SpacePrefix::Never,
        None if is_off("legacy") => SpacePrefix::First,
        None => SpacePrefix::Legacy,
    };
    let pieces =
        pieces.iter().map(|piece| Piece { text: &piece.text, score: piece.score, kind: piece.kind() });
    let mut definition = sentencepiece::define(file, &Vec::from_iter(pieces), space_prefix)?;
    // SentencePiece finds these after it has added the prefix, whereas added tokens are found before.
    if !definition.added.values().all(is_control) {
        return refuse("with user-defined words");
    }
    definition.added.extend(added_tokens(checkpoint, &settings)?);

    let bos = u32::try_from(trainer.bos_id()).ok().filter(|_| !is_off("add_bos_token"));
    definition.prefix.extend(requested(&settings, "bos_token", &definition.added).or(bos));
    definition.suffix.extend(requested(&settings, "eos_token", &definition.added));
    Ok(definition)
}

/// The tokens that `added_tokens.json` and the settings list. Only the settings have their rules.
fn added_tokens(checkpoint: &Checkpoint, settings: &Metadata) -> Result<BTreeMap<u32, AddedToken>> {
    let damaged = |cause| unusable(checkpoint.name(), cause);
    let mut added = BTreeMap::new();
    if let Some(bytes) = checkpoint.native_tokenizer("added_tokens.json") {
        let json = decode_text("added_tokens.json", bytes)?;
        let ids: BTreeMap<String, u32> = serde_json::from_str(&json).map_err(damaged)?;
        added.extend(ids.into_iter().map(|(text, id)| (id, AddedToken::from(text, false))));
    }
    if let Some(listed) = settings.raw("added_tokens_decoder") {
        added.extend(BTreeMap::<u32, AddedToken>::deserialize(listed).map_err(damaged)?);
    }
    Ok(added.into_iter().map(|(id, token)| (id, token.normalized(false))).collect())
}
