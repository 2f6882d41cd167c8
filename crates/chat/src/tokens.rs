//! What the engine needs to know of the meaning of tokens.

use std::collections::HashSet;

use minke_tokenizer::Tokenizer;

use crate::dsml::MARK;
use crate::parser::{CLOSE, OPEN};

/// Control tokens that stand within messages.
pub(crate) const INLINE: [&str; 3] = [MARK, OPEN, CLOSE];

/// Where messages start in a prompt: after each run of control tokens, unless that opens the prompt or is within a message.
pub fn boundaries(ids: &[u32], tokenizer: &Tokenizer) -> Vec<usize> {
    let (inline, mut end) = (INLINE.map(|spelling| tokenizer.control(spelling)), 0);
    let runs = ids.chunk_by(|&a, &b| tokenizer.is_control(a) == tokenizer.is_control(b));
    runs.filter_map(|run| {
        end += run.len();
        let divides = tokenizer.is_control(run[0]) && !inline.contains(&Some(run[0]));
        (divides && run.len() < end && end < ids.len()).then_some(end)
    })
    .collect()
}

/// The tokens at which DRY's repeats end: control tokens, and those with llama.cpp's default breakers in them.
pub fn breakers(tokenizer: &Tokenizer, vocabulary: usize) -> HashSet<u32> {
    let breaks = |&id: &u32| {
        tokenizer.is_control(id) || tokenizer.bytes(id).iter().any(|byte| b"\n:\"*".contains(byte))
    };
    (0..vocabulary as u32).filter(breaks).collect()
}
