use std::collections::BTreeMap;

use minke_formats::Checkpoint;
use tokenizers::AddedToken;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::pre_tokenizer::PreTokenizerSpec;
use crate::to_gguf::{CONTROL, USER_DEFINED};
use crate::{Error, Result, Tokenizer, unusable};

pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Tokenizer> {
    let file = checkpoint.name();
    let keys = checkpoint.config();
    let lacks = |what: String| Err(Error::Unusable { file: file.to_owned(), what });
    match keys.optional("tokenizer.ggml.model")? {
        Some("gpt2") => {}
        None | Some("none" | "no_vocab") => return lacks("no tokenizer".to_owned()),
        Some(other) => return lacks(format!("a tokenizer of the unsupported kind {other:?}")),
    }
    // A wrong pre-tokenizer gives valid ids and worse answers, so it is never guessed. Each DeepSeek family has only one.
    let name = match (keys.optional("tokenizer.ggml.pre")?, keys.optional("general.architecture")?) {
        (Some(name), _) => name,
        (None, Some("deepseek4" | "deepseek41")) => "deepseek-v3",
        (None, Some("deepseek2")) => "deepseek-llm",
        (None, _) => return lacks("no tokenizer.ggml.pre, which says how its text is split".to_owned()),
    };
    let Some(spec) = PreTokenizerSpec::named(name) else {
        return lacks(format!("the unknown pre-tokenizer {name:?}"));
    };

    let types: Vec<u32> = keys.optional("tokenizer.ggml.token_type")?.unwrap_or_default();
    // ds4's V4.1 files list the tokens of the chat format as ordinary ones.
    let is_ds4_v41 = keys.raw("deepseek41.engram.encoding").is_some();
    let is_unmarked =
        |token: &str| is_ds4_v41 && (token.contains('｜') || ["<think>", "</think>"].contains(&token));
    let mut vocabulary = Vocab::default();
    let mut added = BTreeMap::new();
    for (id, token) in (0..).zip(keys.get::<Vec<&str>>("tokenizer.ggml.tokens")?) {
        let kind = types.get(id as usize).map(|&kind| kind as i32);
        if matches!(kind, Some(CONTROL | USER_DEFINED)) || is_unmarked(token) {
            added.insert(id, AddedToken::from(token, kind != Some(USER_DEFINED)).normalized(false));
        } else {
            vocabulary.entry(token.to_owned()).or_insert(id);
        }
    }
    let merges = keys.optional::<Vec<&str>>("tokenizer.ggml.merges")?.unwrap_or_default().into_iter();
    // A merge that involves an added token would let text spell one.
    let merges = merges.filter_map(|merge| merge.split_once(' ')).filter(|&(left, right)| {
        [left, right, &[left, right].concat()].iter().all(|&token| vocabulary.contains_key(token))
    });
    let merges = merges.map(|(left, right)| (left.to_owned(), right.to_owned())).collect();
    let model = BPE::builder().vocab_and_merges(vocabulary, merges).ignore_merges(spec.llama3).build();

    let mut plain = tokenizers::Tokenizer::new(model.map_err(|cause| unusable(file, cause))?);
    plain.with_pre_tokenizer(Some(spec.build())).with_decoder(Some(ByteLevel::default()));

    let add_bos = keys.optional("tokenizer.ggml.add_bos_token")?.unwrap_or(spec.llama3);
    let bos = keys.optional::<u32>("tokenizer.ggml.bos_token_id")?.filter(|_| add_bos);
    let add_eos = keys.optional("tokenizer.ggml.add_eos_token")?.unwrap_or(false);
    let eos = keys.optional::<u32>("tokenizer.ggml.eos_token_id")?.filter(|_| add_eos);
    Ok(Tokenizer { suffix: Vec::from_iter(eos), ..Tokenizer::new(file, plain, added, Vec::from_iter(bos))? })
}
