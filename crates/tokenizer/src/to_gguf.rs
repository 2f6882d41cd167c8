use minke_formats::gguf::Value;
use minke_formats::{Checkpoint, Container, Metadata};

use crate::pre_tokenizer::PreTokenizerSpec;
use crate::{Error, Result, Tokenizer};

// GGUF's `token_type`s.
const NORMAL: i32 = 1;
pub(crate) const CONTROL: i32 = 3;
pub(crate) const USER_DEFINED: i32 = 4;
const UNUSED: i32 = 5;

/// A checkpoint's tokenizer as the keys of a GGUF, padded to the model's `vocabulary`.
pub fn gguf_keys(checkpoint: &Checkpoint, vocabulary: usize) -> Result<Vec<(String, Value)>> {
    let tokenizer = Tokenizer::of(checkpoint)?;
    let inconvertible = |what| Error::Inconvertible { file: checkpoint.name().to_owned(), what };
    let spec = tokenizer
        .plain
        .get_pre_tokenizer()
        .and_then(PreTokenizerSpec::matching)
        .filter(|_| tokenizer.byte_of.is_some());
    let spec = spec.ok_or_else(|| inconvertible("rules for splitting text that minke has no name for"))?;

    let config = checkpoint.config();
    let json = checkpoint.sidecar_keys("tokenizer.json")?;
    let merges = match config.optional::<Vec<&str>>("tokenizer.ggml.merges")? {
        Some(stored) if checkpoint.sidecar("tokenizer.json").is_none() => {
            stored.into_iter().map(str::to_owned).collect()
        }
        _ => merges(&json).ok_or_else(|| inconvertible("no list of merges"))?,
    };
    let roles = ["bos_token_id", "eos_token_id", "eot_token_id", "eom_token_id"];
    let ids = match checkpoint.container() {
        Container::Gguf => roles
            .iter()
            .map(|role| config.optional(&format!("tokenizer.ggml.{role}")))
            .collect::<Result<_, _>>()?,
        Container::Safetensors => special_ids(checkpoint, &tokenizer)?,
    };
    if tokenizer.added.values().any(|token| token.single_word || token.lstrip || token.rstrip) {
        return Err(inconvertible("added tokens with rules that a GGUF cannot hold"));
    }

    // llama.cpp hides control tokens from what it prints, and `<think>` must show.
    let token = |id: u32| match (tokenizer.added.get(&id), tokenizer.plain.id_to_token(id)) {
        (Some(added), _) => (added.content.clone(), if added.special { CONTROL } else { USER_DEFINED }),
        (None, Some(token)) => (token, NORMAL),
        (None, None) => (format!("[PAD{id}]"), UNUSED),
    };
    let (tokens, types) = (0..vocabulary as u32).map(token).unzip();
    let keys = [
        ("model", Value::String("gpt2".to_owned())),
        ("pre", Value::String(spec.names[0].to_owned())),
        ("tokens", Value::Strings(tokens)),
        ("token_type", Value::I32s(types)),
        ("merges", Value::Strings(merges)),
        ("add_bos_token", Value::Bool(!tokenizer.prefix.is_empty())),
    ];
    let ids = roles.into_iter().zip(ids).filter_map(|(role, id)| Some((role, Value::U32(id?))));
    Ok(keys.into_iter().chain(ids).map(|(key, value)| (format!("tokenizer.ggml.{key}"), value)).collect())
}

/// The BPE merges of a `tokenizer.json`, which spells each as one string or as a pair.
fn merges(json: &Metadata) -> Option<Vec<String>> {
    let all = json.raw("model.merges")?.as_array()?.iter();
    all.map(|merge| {
        merge
            .as_str()
            .map(str::to_owned)
            .or_else(|| Some(format!("{} {}", merge[0].as_str()?, merge[1].as_str()?)))
    })
    .collect()
}

/// BOS, then each token that ends an answer.
fn special_ids(checkpoint: &Checkpoint, tokenizer: &Tokenizer) -> Result<Vec<Option<u32>>> {
    let config = checkpoint.config();
    let settings = checkpoint.sidecar_keys("tokenizer_config.json")?;
    let spelled = |role| tokenizer.control_for(&settings, role);
    let mut ids =
        vec![tokenizer.prefix.first().copied().or(spelled("bos_token")).or(config.optional("bos_token_id")?)];
    let mut ends = Vec::from_iter(spelled("eos_token"));
    for keys in [config, &checkpoint.sidecar_keys("generation_config.json")?] {
        ends.extend(keys.optional::<Vec<u32>>("eos_token_id")?.unwrap_or_default());
    }
    for end in ends {
        if !ids[1..].contains(&Some(end)) {
            ids.push(Some(end));
        }
    }
    Ok(ids)
}
