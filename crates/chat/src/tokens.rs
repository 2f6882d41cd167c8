//! What the engine needs to know of the meaning of tokens.

use std::collections::HashSet;

use minke_tokenizer::Tokenizer;

/// Where messages start in a prompt: after each run of control tokens.
pub fn boundaries(ids: &[u32], tokenizer: &Tokenizer) -> Vec<usize> {
    (1..ids.len()).filter(|&at| tokenizer.is_control(ids[at - 1]) && !tokenizer.is_control(ids[at])).collect()
}

/// The tokens at which DRY's repeats end: control tokens, and those with llama.cpp's default breakers in them.
pub fn breakers(tokenizer: &Tokenizer, vocabulary: usize) -> HashSet<u32> {
    let breaks = |&id: &u32| {
        tokenizer.is_control(id) || tokenizer.bytes(id).iter().any(|byte| b"\n:\"*".contains(byte))
    };
    (0..vocabulary as u32).filter(breaks).collect()
}
