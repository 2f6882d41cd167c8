//! A GGUF stores a vocabulary and merges, but only names the rules that split text before them.

use std::collections::HashMap;

use minke_formats::Checkpoint;
use tokenizers::SplitDelimiterBehavior;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};

use crate::{Error, Result, Tokenizer, unusable};

/// The `token_type`s of control and user-defined tokens.
const CONTROL_TYPES: [u32; 2] = [3, 4];

// The patterns are those of each family's own tokenizer.json.
const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const DEEPSEEK: [&str; 3] = [
    r"\p{N}{1,3}",
    r"[\x{4e00}-\x{9fa5}\x{3040}-\x{309f}\x{30a0}-\x{30ff}]+",
    concat!(
        r##"[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"##,
        r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    ),
];

pub(crate) fn read(checkpoint: &Checkpoint) -> Result<Tokenizer> {
    let (file, keys) = (checkpoint.name(), checkpoint.config());
    let lacks = |what: String| Err(Error::Unusable { file: file.to_owned(), what });
    match keys.optional("tokenizer.ggml.model")? {
        Some("gpt2") => {}
        None | Some("none" | "no_vocab") => return lacks("no tokenizer".to_owned()),
        Some(other) => return lacks(format!("a tokenizer of the unsupported kind {other:?}")),
    }
    // Llama 3 takes a word that is in the vocabulary as it is, and starts a prompt with BOS.
    let (patterns, llama3): (&[&str], _) = match keys.optional("tokenizer.ggml.pre")?.unwrap_or("gpt-2") {
        "joyai-llm" | "deepseek-v3" => (&DEEPSEEK, false),
        "smollm" => (&[r"\p{N}", GPT2], false),
        "llama-bpe" | "llama3" => (&[LLAMA3], true),
        "gpt-2" => (&[GPT2], false),
        other => return lacks(format!("the unknown pre-tokenizer {other:?}")),
    };

    let types: Vec<u32> = keys.optional("tokenizer.ggml.token_type")?.unwrap_or_default();
    let (mut vocabulary, mut controls) = (Vocab::default(), HashMap::new());
    for (id, token) in (0..).zip(keys.get::<Vec<&str>>("tokenizer.ggml.tokens")?) {
        if types.get(id as usize).is_some_and(|kind| CONTROL_TYPES.contains(kind)) {
            controls.insert(id, token.to_owned());
        } else {
            vocabulary.entry(token.to_owned()).or_insert(id);
        }
    }
    let merges = keys.optional::<Vec<&str>>("tokenizer.ggml.merges")?.unwrap_or_default().into_iter();
    // A merge that involves a control token would let text spell one.
    let merges = merges.filter_map(|merge| merge.split_once(' ')).filter(|&(left, right)| {
        [left, right, &[left, right].concat()].iter().all(|&token| vocabulary.contains_key(token))
    });
    let merges = merges.map(|(left, right)| (left.to_owned(), right.to_owned())).collect();
    let model = BPE::builder().vocab_and_merges(vocabulary, merges).ignore_merges(llama3).build();

    let split = |&pattern: &&str| {
        let split =
            Split::new(SplitPattern::Regex(pattern.to_owned()), SplitDelimiterBehavior::Isolated, false);
        split.expect("the patterns are valid").into()
    };
    let bytes = ByteLevel::new(false, false, false);
    let mut plain = tokenizers::Tokenizer::new(model.map_err(|cause| unusable(file, cause))?);
    plain.with_pre_tokenizer(Some(Sequence::new(patterns.iter().map(split).chain([bytes.into()]).collect())));
    plain.with_decoder(Some(bytes));

    let add_bos = keys.optional("tokenizer.ggml.add_bos_token")?.unwrap_or(llama3);
    let bos = keys.optional::<u32>("tokenizer.ggml.bos_token_id")?.filter(|_| add_bos);
    Tokenizer::new(file, plain, controls, Vec::from_iter(bos))
}
