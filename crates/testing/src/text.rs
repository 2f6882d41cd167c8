//! Sample texts, and loading a tokenizer.

use minke_formats::Checkpoint;
use minke_tokenizer::Tokenizer;

/// What the trained fixture answers to "Hello!".
pub const GREETING: &str = "Hello! I am a very small whale. 🐋";

/// A text with something for each rule of a pre-tokenizer.
pub const MIXED_TEXT: &str = "It's 2026:  the whales'\r\n\tdive   lasts 12345 s…\n\nfn f() { x+=1; } 请用一句话。カタカナ 🐋 é\u{301}  ";

pub fn tokenizer(path: &std::path::Path) -> Tokenizer {
    Tokenizer::of(&Checkpoint::open(path).unwrap()).unwrap()
}
