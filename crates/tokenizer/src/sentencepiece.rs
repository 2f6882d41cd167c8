//! SentencePiece's BPE, as Llama 2 and Mistral 7B use it. A space is spelled `▁`, no regex splits the text, and a character
//! that is no token falls back to a token for each of its bytes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashSet};

use minke_formats::Metadata;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::{AddedToken, Model, ModelWrapper};

use crate::{Definition, Result, unusable};

/// How a SentencePiece vocabulary spells a space.
pub(crate) const SPACE: char = '▁';

// The types of tokens, which have the same numbers in a GGUF and in a `tokenizer.model`.
pub(crate) const NORMAL: i32 = 1;
pub(crate) const UNKNOWN: i32 = 2;
pub(crate) const CONTROL: i32 = 3;
pub(crate) const USER_DEFINED: i32 = 4;
pub(crate) const UNUSED: i32 = 5;
pub(crate) const BYTE: i32 = 6;

/// Which of the texts between added tokens get a space before them: SentencePiece's "dummy prefix".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SpacePrefix {
    Never,
    /// Metaspace's `first`: the start of the whole text, unless it has a space.
    First,
    /// Metaspace's `always`: each text that does not start with a space.
    Always,
    /// The `Prepend` normaliser of older `tokenizer.json` files: each text, even one that starts with a space.
    Legacy,
    /// For a GGUF that names no scheme: the start of the whole text, as in SentencePiece, and each later text that does not
    /// start with a space. Chat templates for `First` write that space themselves, and those for `Legacy` leave it out,
    /// so both get the one space that the model was trained with.
    Unnamed,
}

impl SpacePrefix {
    /// The scheme that `transformers` makes of the `add_prefix_space` and `legacy` in a `tokenizer_config.json`.
    pub fn of_settings(settings: &Metadata) -> Self {
        let flag = |key| settings.raw(key).and_then(|value| value.as_bool());
        match (flag("add_prefix_space"), flag("legacy")) {
            (Some(false), _) => Self::Never,
            (_, Some(true)) => Self::Always,
            _ => Self::First,
        }
    }

    /// Whether `text` gets a space. `is_first` says that it starts the whole text.
    fn applies(self, text: &str, is_first: bool) -> bool {
        let lacks_space = !text.starts_with([' ', SPACE]);
        match self {
            Self::Never => false,
            Self::First => is_first && lacks_space,
            Self::Always => lacks_space,
            Self::Legacy => true,
            Self::Unnamed => is_first || lacks_space,
        }
    }
}

/// An entry of a vocabulary that has scores.
pub(crate) struct Piece<'a> {
    pub text: &'a str,
    pub score: f32,
    pub kind: i32,
}

/// The rules of a SentencePiece vocabulary.
pub(crate) struct SentencePiece {
    pub space_prefix: SpacePrefix,
    /// For each id, its place in the order of merging, which tokens with equal scores share, or `None` if merging never
    /// makes it. A `tokenizer.json` has a list of merges instead.
    pub ranks: Option<Vec<Option<u32>>>,
    /// The token for a character whose bytes are no tokens either.
    pub unknown: Option<u32>,
    /// The pairs of characters that are adjacent in some token. No merge crosses any other pair.
    adjacent: HashSet<(char, char)>,
}

impl SentencePiece {
    pub fn new(model: &BPE, space_prefix: SpacePrefix) -> Self {
        let mut adjacent = HashSet::new();
        for token in model.get_vocab().keys() {
            adjacent.extend(token.chars().zip(token.chars().skip(1)));
        }
        let unknown = model.unk_token.as_deref().and_then(|token| model.token_to_id(token));
        Self { space_prefix, ranks: None, unknown, adjacent }
    }

    /// Escapes a text's spaces, adds its prefix, and calls `visit` with each stretch that can be merged on its own. That gives
    /// the ids of merging the whole text at once, in linear time.
    pub fn for_each_word(
        &self,
        text: &str,
        is_first: bool,
        mut visit: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let prefix = self.space_prefix.applies(text, is_first).then_some(SPACE);
        let escaped = text.chars().map(|character| if character == ' ' { SPACE } else { character });
        let mut word = String::new();
        for character in prefix.into_iter().chain(escaped) {
            if word.chars().next_back().is_some_and(|last| !self.adjacent.contains(&(last, character))) {
                visit(&word)?;
                word.clear();
            }
            word.push(character);
        }
        visit(&word)
    }
}

/// Splits a word into characters, then keeps merging the two neighbours that make the token of the lowest rank, leftmost
/// first. Each part of the result is a token or one character.
pub(crate) fn merge<'a>(word: &'a str, model: &ModelWrapper, ranks: &[Option<u32>]) -> Vec<&'a str> {
    // The parts, as a list that is linked through byte offsets. `end_of` is 0 where no part starts.
    let mut end_of = vec![0; word.len() + 1];
    let mut start_of = vec![0; word.len() + 1];
    let mut candidates = BinaryHeap::new();
    let candidate = |start: usize, middle: usize, end: usize| {
        let id = model.token_to_id(&word[start..end])?;
        Some(Reverse((ranks[id as usize]?, start, middle, end)))
    };
    for (start, character) in word.char_indices() {
        let end = start + character.len_utf8();
        end_of[start] = end;
        start_of[end] = start;
        if start > 0 {
            candidates.extend(candidate(start_of[start], start, end));
        }
    }
    while let Some(Reverse((_, start, middle, end))) = candidates.pop() {
        if end_of[start] != middle || end_of[middle] != end {
            continue;
        }
        end_of[start] = end;
        end_of[middle] = 0;
        start_of[end] = start;
        if start > 0 {
            candidates.extend(candidate(start_of[start], start, end));
        }
        if end < word.len() {
            candidates.extend(candidate(start, end, end_of[end]));
        }
    }
    let parts = end_of.into_iter().enumerate().filter(|&(_, end)| end > 0);
    parts.map(|(start, end)| &word[start..end]).collect()
}

/// The byte that a token such as `<0x0A>` stands for.
pub(crate) fn fallback_byte(token: &str) -> Option<u8> {
    let hex = token.strip_prefix("<0x")?.strip_suffix('>')?;
    u8::from_str_radix(hex, 16).ok().filter(|_| hex.len() == 2)
}

/// The tokenizer of a vocabulary that has scores, without a BOS or an EOS.
pub(crate) fn define(file: &str, pieces: &[Piece], space_prefix: SpacePrefix) -> Result<Definition> {
    let mut vocabulary = Vocab::default();
    let mut added = BTreeMap::new();
    for (id, piece) in (0..).zip(pieces) {
        if matches!(piece.kind, UNKNOWN | CONTROL | USER_DEFINED) {
            added.insert(id, AddedToken::from(piece.text, piece.kind != USER_DEFINED).normalized(false));
        }
        if !matches!(piece.kind, CONTROL | USER_DEFINED | UNUSED) {
            vocabulary.entry(piece.text.to_owned()).or_insert(id);
        }
    }
    // Converters may give `<unk>` the type of a control token.
    let unknown = pieces.iter().position(|piece| piece.kind == UNKNOWN || piece.text == "<unk>");
    let mut builder = BPE::builder().byte_fallback(true);
    if let Some(id) = unknown {
        vocabulary.insert(pieces[id].text.to_owned(), id as u32);
        builder = builder.unk_token(pieces[id].text.to_owned());
    }
    let model =
        builder.vocab_and_merges(vocabulary, Vec::new()).build().map_err(|cause| unusable(file, cause))?;
    let rules = SentencePiece { ranks: Some(ranks(pieces)), ..SentencePiece::new(&model, space_prefix) };
    Ok(Definition {
        plain: tokenizers::Tokenizer::new(model),
        added,
        sentencepiece: Some(rules),
        prefix: Vec::new(),
        suffix: Vec::new(),
    })
}

/// See [`SentencePiece::ranks`].
fn ranks(pieces: &[Piece]) -> Vec<Option<u32>> {
    let mut scores =
        Vec::from_iter(pieces.iter().filter(|piece| piece.kind == NORMAL).map(|piece| piece.score));
    scores.sort_by(|a, b| b.total_cmp(a));
    scores.dedup();
    let rank = |(id, piece): (usize, &Piece)| {
        // llama.cpp's converter gives all tokens one score if it has only a `tokenizer.json`. SentencePiece numbers its tokens
        // in the order of merging, except that Llama and Mistral merge runs of spaces last.
        let rank = if scores.len() > 1 {
            scores.partition_point(|&score| score > piece.score)
        } else if piece.text.chars().all(|character| character == SPACE) {
            pieces.len()
        } else {
            id
        };
        (piece.kind == NORMAL).then_some(rank as u32)
    };
    pieces.iter().enumerate().map(rank).collect()
}
