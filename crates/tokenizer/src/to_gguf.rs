//! Writes a tokenizer as a GGUF's keys.

use std::collections::HashSet;

use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Container};
use tokenizers::models::bpe::{Merges, Vocab};

use crate::from_gguf::{LEGACY_PREFIX, PREPEND_SCHEME};
use crate::pre_tokenizer::PreTokenizerSpec;
use crate::sentencepiece::{
    BYTE, CONTROL, NORMAL, SentencePiece, SpacePrefix, UNKNOWN, UNUSED, USER_DEFINED, fallback_byte,
};
use crate::{Error, Result, Tokenizer, from_tekken};

type Keys = Vec<(String, Value)>;

/// The score of a token that merging never makes.
const LOWEST_SCORE: f32 = -1e9;

/// A checkpoint's tokenizer as the keys of a GGUF, padded to the model's `vocabulary`.
pub fn gguf_keys(checkpoint: &Checkpoint, vocabulary: usize) -> Result<Vec<(String, Value)>> {
    let tokenizer = Tokenizer::of(checkpoint)?;
    let mut keys = match &tokenizer.sentencepiece {
        Some(rules) => sentencepiece_keys(checkpoint, &tokenizer, rules, vocabulary)?,
        None => byte_level_keys(checkpoint, &tokenizer)?,
    };
    if tokenizer.added.values().any(|token| token.single_word || token.lstrip || token.rstrip) {
        return Err(inconvertible(checkpoint, "added tokens with rules that a GGUF cannot hold"));
    }
    if tokenizer.prefix.len() > 1 || tokenizer.suffix.len() > 1 {
        return Err(inconvertible(checkpoint, "more tokens around a text than a BOS and an EOS"));
    }

    let (tokens, types) = (0..vocabulary as u32).map(|id| token_and_type(&tokenizer, id)).unzip();
    keys.push(key("tokens", Value::Strings(tokens)));
    keys.push(key("token_type", Value::I32s(types)));
    keys.push(key("add_bos_token", Value::Bool(!tokenizer.prefix.is_empty())));
    keys.push(key("add_eos_token", Value::Bool(!tokenizer.suffix.is_empty())));
    keys.extend(special_id_keys(checkpoint, &tokenizer)?);
    Ok(keys)
}

fn key(name: &str, value: Value) -> (String, Value) {
    (format!("tokenizer.ggml.{name}"), value)
}

fn inconvertible(checkpoint: &Checkpoint, what: &'static str) -> Error {
    Error::Inconvertible { file: checkpoint.name().to_owned(), what }
}

fn token_and_type(tokenizer: &Tokenizer, id: u32) -> (String, i32) {
    let rules = tokenizer.sentencepiece.as_ref();
    match (tokenizer.added.get(&id), tokenizer.plain.id_to_token(id)) {
        (_, Some(token)) if rules.is_some_and(|rules| rules.unknown == Some(id)) => (token, UNKNOWN),
        // llama.cpp hides control tokens from what it prints, and `<think>` must show.
        (Some(added), _) => (added.content.clone(), if added.special { CONTROL } else { USER_DEFINED }),
        (None, Some(token)) if rules.is_some() && fallback_byte(&token).is_some() => (token, BYTE),
        (None, Some(token)) => (token, NORMAL),
        (None, None) => (format!("[PAD{id}]"), UNUSED),
    }
}

fn byte_level_keys(checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Result<Keys> {
    let spec = PreTokenizerSpec::describing(&tokenizer.plain).filter(|_| tokenizer.byte_of.is_some());
    let spec =
        spec.ok_or_else(|| inconvertible(checkpoint, "rules for splitting text that minke has no name for"))?;
    let spell = |merges: Merges| merges.into_iter().map(|(left, right)| format!("{left} {right}")).collect();
    let merges = if checkpoint.sidecar("tokenizer.json").is_some() {
        spell(json_merges(checkpoint)?)
    } else if checkpoint.container() == Container::Gguf {
        checkpoint
            .config()
            .get::<Vec<&str>>("tokenizer.ggml.merges")?
            .into_iter()
            .map(str::to_owned)
            .collect()
    } else {
        spell(from_tekken::merges(&Vocab::from_iter(tokenizer.plain.get_vocab(false))))
    };
    Ok(vec![
        key("model", Value::String("gpt2".to_owned())),
        key("pre", Value::String(spec.names[0].to_owned())),
        key("merges", Value::Strings(merges)),
    ])
}

fn sentencepiece_keys(
    checkpoint: &Checkpoint,
    tokenizer: &Tokenizer,
    rules: &SentencePiece,
    vocabulary: usize,
) -> Result<Keys> {
    if tokenizer.plain.get_normalizer().is_some() {
        return Err(inconvertible(checkpoint, "added tokens that are matched in normalised text"));
    }
    let mut ranks = match &rules.ranks {
        Some(ranks) => ranks.clone(),
        None => ranks_of_merges(checkpoint, tokenizer, vocabulary)?,
    };
    ranks.resize(vocabulary, None);
    let scores = ranks.into_iter().map(|rank| rank.map_or(LOWEST_SCORE, |rank| -(rank as f32)));
    let mut keys = vec![
        key("model", Value::String("llama".to_owned())),
        key("pre", Value::String("default".to_owned())),
        key("scores", Value::F32s(scores.collect())),
        key("add_space_prefix", Value::Bool(rules.space_prefix != SpacePrefix::Never)),
    ];
    keys.extend(rules.unknown.map(|id| key("unknown_token_id", Value::U32(id))));
    let scheme = |name: &str| (PREPEND_SCHEME.to_owned(), Value::String(name.to_owned()));
    keys.extend(match rules.space_prefix {
        SpacePrefix::First => Some(scheme("first")),
        SpacePrefix::Always => Some(scheme("always")),
        SpacePrefix::Legacy => Some((LEGACY_PREFIX.to_owned(), Value::Bool(true))),
        SpacePrefix::Never | SpacePrefix::Unnamed => None,
    });
    Ok(keys)
}

/// For each id, the place of the first merge that makes it.
fn ranks_of_merges(
    checkpoint: &Checkpoint,
    tokenizer: &Tokenizer,
    vocabulary: usize,
) -> Result<Vec<Option<u32>>> {
    let id_of = |token: &str| tokenizer.plain.token_to_id(token);
    let mut ranks = vec![None; vocabulary];
    for (rank, (left, right)) in (0..).zip(json_merges(checkpoint)?) {
        if let Some(slot) = id_of(&(left + &right)).and_then(|id| ranks.get_mut(id as usize)) {
            slot.get_or_insert(rank);
        }
    }
    // By scores, any two tokens that spell a third one merge.
    for (id, _) in (0..).zip(&ranks).filter(|(_, rank)| rank.is_none()) {
        let (token, kind) = token_and_type(tokenizer, id);
        let mut splits = token.char_indices().skip(1).map(|(at, _)| token.split_at(at));
        if kind == NORMAL && splits.any(|(left, right)| id_of(left).is_some() && id_of(right).is_some()) {
            return Err(inconvertible(checkpoint, "merges that SentencePiece's scores cannot express"));
        }
    }
    Ok(ranks)
}

/// The BPE merges of a `tokenizer.json`, which spells each as one string or as a pair.
fn json_merges(checkpoint: &Checkpoint) -> Result<Merges> {
    let json = checkpoint.sidecar_keys("tokenizer.json")?;
    let pair = |merge: &serde_json::Value| {
        let (left, right) = match merge.as_str() {
            Some(spelled) => spelled.split_once(' ')?,
            None => (merge[0].as_str()?, merge[1].as_str()?),
        };
        Some((left.to_owned(), right.to_owned()))
    };
    let merges = json.raw("model.merges").and_then(|merges| merges.as_array()?.iter().map(pair).collect());
    merges.ok_or_else(|| inconvertible(checkpoint, "no list of merges"))
}

/// The keys for BOS, and for each token that ends an answer. `add_eos_token` appends the first of those.
fn special_id_keys(checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Result<Keys> {
    const END_ROLES: [&str; 3] = ["eos_token_id", "eot_token_id", "eom_token_id"];
    let config = checkpoint.config();
    let settings = checkpoint.sidecar_keys("tokenizer_config.json")?;
    let stored = |role: &str| config.optional::<u32>(&format!("tokenizer.ggml.{role}"));

    let bos = tokenizer.prefix.first().copied().or(tokenizer.control_for(&settings, "bos_token"));
    let bos = bos.or(stored("bos_token_id")?).or(config.optional("bos_token_id")?);
    let mut listed = tokenizer.suffix.clone();
    listed.extend(tokenizer.control_for(&settings, "eos_token"));
    for role in END_ROLES {
        listed.extend(stored(role)?);
    }
    for keys in [config, &checkpoint.sidecar_keys("generation_config.json")?] {
        listed.extend(keys.optional::<Vec<u32>>("eos_token_id")?.unwrap_or_default());
    }
    let mut seen = HashSet::new();
    listed.retain(|&id| seen.insert(id));

    let ids = bos.map(|id| ("bos_token_id", id)).into_iter().chain(END_ROLES.into_iter().zip(listed));
    Ok(ids.map(|(role, id)| key(role, Value::U32(id))).collect())
}
