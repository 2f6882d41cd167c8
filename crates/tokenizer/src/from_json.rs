//! Reads a `tokenizer.json`, and applies the `tokenizer_config.json` beside it.

use std::collections::BTreeMap;

use minke_formats::{Checkpoint, Metadata};
use serde_json::json;
use tokenizers::pre_tokenizers::metaspace::PrependScheme;
use tokenizers::{
    AddedToken, AddedVocabulary, DecoderWrapper, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper,
};

use crate::sentencepiece::{SPACE, SentencePiece, SpacePrefix};
use crate::{Definition, Result, spelling_for, unusable};

pub(crate) fn read(checkpoint: &Checkpoint, json: &str) -> Result<Definition> {
    let settings = checkpoint.sidecar_keys("tokenizer_config.json")?;
    let mut definition = parse(checkpoint.name(), json, llama_space_prefix(checkpoint, &settings))?;
    // DeepSeek-V2 and DeepSeek-Coder ask for a BOS only in the settings.
    if definition.prefix.is_empty() {
        definition.prefix.extend(requested(&settings, "bos_token", &definition.added));
    }
    if definition.suffix.is_empty() {
        definition.suffix.extend(requested(&settings, "eos_token", &definition.added));
    }
    Ok(definition)
}

/// For a Llama whose settings name `LlamaTokenizer`, `transformers` handles spaces as the settings say, whatever the
/// `tokenizer.json` has. For a Mistral it does not, although its settings name the same class.
pub(crate) fn llama_space_prefix(checkpoint: &Checkpoint, settings: &Metadata) -> Option<SpacePrefix> {
    let class = settings.raw("tokenizer_class")?.as_str()?;
    let is_llama = checkpoint.config().raw("model_type")? == "llama";
    (is_llama && class.trim_end_matches("Fast") == "LlamaTokenizer")
        .then(|| SpacePrefix::of_settings(settings))
}

/// The token with a role such as `eos_token`, if the settings ask for it with `add_eos_token`.
pub(crate) fn requested(settings: &Metadata, role: &str, added: &BTreeMap<u32, AddedToken>) -> Option<u32> {
    settings.raw(&format!("add_{role}")).filter(|&enabled| enabled == true)?;
    let spelling = spelling_for(settings, role)?;
    added.iter().find(|(_, token)| token.content == spelling).map(|(&id, _)| id)
}

/// `space_prefix`, if given, replaces the normaliser and the pre-tokenizer of a SentencePiece vocabulary.
pub(crate) fn parse(file: &str, json: &str, space_prefix: Option<SpacePrefix>) -> Result<Definition> {
    let damaged = |cause| unusable(file, cause);
    let mut plain = tokenizers::Tokenizer::from_bytes(json).map_err(damaged)?;
    plain.with_padding(None).with_truncation(None).map_err(damaged)?;

    // What the post-processor puts around a text.
    let probe = plain.encode("a", true).map_err(damaged)?;
    let mask = probe.get_special_tokens_mask();
    let text_start = mask.iter().position(|&is_added| is_added == 0).unwrap_or(mask.len());
    let text_end = mask.iter().rposition(|&is_added| is_added == 0).map_or(mask.len(), |last| last + 1);
    let prefix = probe.get_ids()[..text_start].to_vec();
    let suffix = probe.get_ids()[text_end..].to_vec();

    let added: BTreeMap<_, _> = plain.get_added_tokens_decoder().into_iter().collect();
    plain.with_added_vocabulary(AddedVocabulary::new());

    let mut sentencepiece = sentencepiece_rules(&plain, space_prefix);
    if let Some(rules) = &mut sentencepiece {
        plain.with_pre_tokenizer(None::<PreTokenizerWrapper>);
        let matches_normalized = space_prefix.is_none() && added.values().any(|token| token.normalized);
        if matches_normalized && plain.get_normalizer().is_some() {
            // Some added tokens are matched in the normaliser's output, so the normaliser stays, and adds the prefix.
            rules.space_prefix = SpacePrefix::Never;
        } else {
            plain.with_normalizer(None::<NormalizerWrapper>).map_err(damaged)?;
        }
    }
    Ok(Definition { plain, added, sentencepiece, prefix, suffix })
}

/// Recognises a tokenizer that was converted from SentencePiece. The library would merge its whole text as one word.
fn sentencepiece_rules(
    plain: &tokenizers::Tokenizer,
    space_prefix: Option<SpacePrefix>,
) -> Option<SentencePiece> {
    let ModelWrapper::BPE(model) = plain.get_model() else { return None };
    let mut affixes = model.continuing_subword_prefix.iter().chain(&model.end_of_word_suffix);
    let treats_words_alike = !model.ignore_merges && affixes.all(String::is_empty);
    let is_byte_level = matches!(plain.get_decoder(), Some(DecoderWrapper::ByteLevel(_)));
    if is_byte_level || !(model.byte_fallback && model.fuse_unk && treats_words_alike) {
        return None;
    }
    Some(SentencePiece::new(model, space_prefix.or_else(|| declared_space_prefix(plain))?))
}

/// `None` if the normaliser and the pre-tokenizer do more than escape spaces and add a prefix.
fn declared_space_prefix(plain: &tokenizers::Tokenizer) -> Option<SpacePrefix> {
    let prepend = json!({ "type": "Prepend", "prepend": SPACE });
    let escape = json!({ "type": "Replace", "pattern": { "String": " " }, "content": SPACE });
    let steps = match plain.get_normalizer() {
        Some(NormalizerWrapper::Sequence(steps)) => json!(steps.as_ref()),
        other => json!(Vec::from_iter(other)),
    };
    match plain.get_pre_tokenizer() {
        None if steps == json!([prepend, escape]) => Some(SpacePrefix::Legacy),
        None if steps == json!([escape]) => Some(SpacePrefix::Never),
        Some(PreTokenizerWrapper::Metaspace(metaspace))
            if plain.get_normalizer().is_none()
                && !metaspace.split
                && metaspace.get_replacement() == SPACE =>
        {
            Some(match metaspace.prepend_scheme {
                PrependScheme::First => SpacePrefix::First,
                PrependScheme::Always => SpacePrefix::Always,
                PrependScheme::Never => SpacePrefix::Never,
            })
        }
        _ => None,
    }
}
