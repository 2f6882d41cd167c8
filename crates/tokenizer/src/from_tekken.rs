//! Reads Mistral's `tekken.json`: a tiktoken vocabulary, whose ids follow a block of control tokens.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use minke_formats::{byte_level_alphabet, decode_text};
use serde::Deserialize;
use tokenizers::AddedToken;
use tokenizers::models::bpe::{Merges, Vocab};

use crate::pre_tokenizer::{PreTokenizerSpec, TEKKEN};
use crate::{Definition, Result, unsupported, unusable};

/// The first control tokens of a file that lists none, as `mistral_common` names them.
const DEFAULT_CONTROLS: &str = "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] \
    [/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] \
    [/SYSTEM_PROMPT] [TOOL_CONTENT]";
/// The longest token. Finding a token's merges takes time that grows with the square of its length.
const MAX_TOKEN_BYTES: usize = 1024;

#[derive(Deserialize)]
struct Tekken {
    config: Config,
    /// In the order of their ranks. The model may use only the first ones.
    vocab: Vec<Token>,
    special_tokens: Option<Vec<Control>>,
}

#[derive(Deserialize)]
struct Config {
    pattern: String,
    /// The number of ids, control tokens included.
    default_vocab_size: u32,
    default_num_special_tokens: u16,
}

#[derive(Deserialize)]
struct Token {
    /// In Base64.
    token_bytes: String,
}

#[derive(Deserialize)]
struct Control {
    rank: u32,
    token_str: String,
}

pub(crate) fn read(file: &str, bytes: &[u8]) -> Result<Definition> {
    let json = decode_text("tekken.json", bytes)?;
    let tekken: Tekken = serde_json::from_str(&json).map_err(|cause| unusable(file, cause))?;
    if tekken.config.pattern != TEKKEN {
        return Err(unsupported(file, "a tekken.json with an unknown pattern for splitting text"));
    }
    let controls = u32::from(tekken.config.default_num_special_tokens);
    let mut names: BTreeMap<u32, String> = match tekken.special_tokens {
        Some(listed) => listed.into_iter().map(|control| (control.rank, control.token_str)).collect(),
        None => (0..).zip(DEFAULT_CONTROLS.split(' ').map(str::to_owned)).collect(),
    };
    let mut added = BTreeMap::new();
    for id in 0..controls {
        let name = names.remove(&id).unwrap_or_else(|| format!("<SPECIAL_{id}>"));
        added.insert(id, AddedToken::from(name, true));
    }

    let alphabet = byte_level_alphabet();
    let mut vocabulary = Vocab::default();
    for (id, token) in (controls..tekken.config.default_vocab_size).zip(&tekken.vocab) {
        let bytes = BASE64_STANDARD.decode(&token.token_bytes).map_err(|cause| unusable(file, cause))?;
        if bytes.len() > MAX_TOKEN_BYTES {
            return Err(unsupported(file, format!("a token of more than {MAX_TOKEN_BYTES} bytes")));
        }
        vocabulary.insert(bytes.iter().map(|&byte| alphabet[usize::from(byte)]).collect(), id);
    }
    let merges = merges(&vocabulary);
    let spec = PreTokenizerSpec::named("tekken").expect("it is a known pre-tokenizer");
    let plain = spec.tokenizer(vocabulary, merges).map_err(|cause| unusable(file, cause))?;
    let prefix = added.iter().filter(|(_, token)| token.content == "<s>").map(|(&id, _)| id).collect();
    Ok(Definition { plain, added, sentencepiece: None, prefix, suffix: Vec::new() })
}

/// The merges that act as tiktoken does: any two tokens that spell a third one merge, the lowest id first.
pub(crate) fn merges(vocabulary: &Vocab) -> Merges {
    let mut tokens = Vec::from_iter(vocabulary);
    tokens.sort_unstable_by_key(|&(_, id)| id);
    let splits = tokens
        .into_iter()
        .flat_map(|(token, _)| token.char_indices().skip(1).map(|(at, _)| token.split_at(at)));
    splits
        .filter(|&(left, right)| vocabulary.contains_key(left) && vocabulary.contains_key(right))
        .map(|(left, right)| (left.to_owned(), right.to_owned()))
        .collect()
}
