//! What the engine, which sees only token ids, needs to know about them: message boundaries and DRY's sequence breakers.

use std::collections::HashSet;

use minke_tokenizer::Tokenizer;

use crate::calls::MARKERS;
use crate::calls::dsml::MARK;
use crate::parser::{CLOSE, OPEN};

/// Control tokens that occur within a message, and so mark no boundary.
pub(crate) const INLINE: [&str; 3] = [MARK, OPEN, CLOSE];

/// Where messages start in a prompt: after each run of control tokens, unless that opens the prompt or is within a message.
pub fn boundaries(ids: &[u32], tokenizer: &Tokenizer) -> Vec<usize> {
    let inline = Vec::from_iter(INLINE.iter().chain(&MARKERS).map(|spelling| tokenizer.control(spelling)));
    let mut end = 0;
    let runs = ids.chunk_by(|&a, &b| tokenizer.is_control(a) == tokenizer.is_control(b));
    runs.filter_map(|run| {
        end += run.len();
        let divides = tokenizer.is_control(run[0]) && !inline.contains(&Some(run[0]));
        (divides && run.len() < end && end < ids.len()).then_some(end)
    })
    .collect()
}

/// llama.cpp's default sequence breakers for the DRY sampler: the strings at which a repeat ends.
pub const DRY_BREAKERS: [&str; 4] = ["\n", ":", "\"", "*"];

/// The tokens at which DRY's repeats end: control tokens, and those that have one of `strings` in them.
pub fn breakers(tokenizer: &Tokenizer, vocabulary: usize, strings: &[impl AsRef<str>]) -> HashSet<u32> {
    let breaks = |&id: &u32| {
        let text = tokenizer.text(&[id]);
        tokenizer.is_control(id) || strings.iter().any(|string| text.contains(string.as_ref()))
    };
    (0..vocabulary as u32).filter(breaks).collect()
}
