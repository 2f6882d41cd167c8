//! Added tokens, which are found in the text before it is split and merged.
//!
//! The rules are those of the `tokenizers` library: `single_word`, `lstrip`, `rstrip` and `normalized`. That library matches every
//! occurrence of a token or none, whereas here a control token counts only where the caller says so.

use std::ops::Range;

use aho_corasick::{AhoCorasick, BuildError, Input, MatchKind};
use tokenizers::AddedToken;

/// Whether a token gives a prompt its structure, so that a user's text must never become it. DeepSeek's roles, `<think>` and
/// `<tool_call>` are not `special`, so markup counts too. Any other added token is a word like the rest.
pub(crate) fn is_control(token: &AddedToken) -> bool {
    token.special || token.content.trim_start().starts_with(['<', '[']) || token.content.contains('｜')
}

pub(crate) enum Piece {
    Token(u32),
    Text(Range<usize>),
}

/// Finds a set of added tokens in text.
pub(crate) struct Finder {
    automaton: AhoCorasick,
    /// The id and rules of the token for each of the automaton's patterns.
    tokens: Vec<(u32, AddedToken)>,
}

impl Finder {
    /// Takes each token's pattern, id and rules. Of two tokens with the same pattern, the first wins.
    pub fn new(tokens: Vec<(String, u32, AddedToken)>) -> Result<Self, BuildError> {
        let tokens = Vec::from_iter(tokens.into_iter().filter(|(pattern, ..)| !pattern.is_empty()));
        let patterns = tokens.iter().map(|(pattern, ..)| pattern);
        let automaton = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns)?;
        Ok(Self { automaton, tokens: tokens.into_iter().map(|(_, id, token)| (id, token)).collect() })
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
    }

    /// Splits a text into added tokens and the text between them. `allows(id, end)` says whether that control token may
    /// end at that byte offset.
    pub fn split(&self, text: &str, allows: &dyn Fn(u32, usize) -> bool) -> Vec<Piece> {
        let mut pieces = Vec::new();
        // Text before `consumed` is in the pieces, and tokens that start before `searched` have been dealt with.
        let mut consumed = 0;
        let mut searched = 0;
        while let Some(found) = self.automaton.find(Input::new(text).range(searched..)) {
            // A control token that is not allowed here may hide a shorter token with the same start.
            let shorter = |longer: &aho_corasick::Match| {
                let within = self.automaton.find(Input::new(text).range(longer.start()..longer.end() - 1));
                within.filter(|shorter| shorter.start() == longer.start())
            };
            let is_accepted = |found: &aho_corasick::Match| {
                let (id, token) = &self.tokens[found.pattern()];
                !is_control(token) || allows(*id, found.end())
            };
            let Some(found) = std::iter::successors(Some(found), shorter).find(is_accepted) else {
                searched = found.start() + 1;
                continue;
            };
            searched = found.end();

            let (id, token) = &self.tokens[found.pattern()];
            let before = &text[..found.start()];
            let after = &text[found.end()..];
            let is_word = regex_syntax::is_word_character;
            if token.single_word && (before.ends_with(is_word) || after.starts_with(is_word)) {
                continue;
            }
            let gap = text.get(consumed..found.start()).unwrap_or_default();
            let gap = if token.lstrip { gap.trim_end() } else { gap };
            if !gap.is_empty() {
                pieces.push(Piece::Text(consumed..consumed + gap.len()));
            }
            pieces.push(Piece::Token(*id));
            consumed = text.len() - if token.rstrip { after.trim_start() } else { after }.len();
        }
        if consumed < text.len() {
            pieces.push(Piece::Text(consumed..text.len()));
        }
        pieces
    }
}
