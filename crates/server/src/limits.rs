//! Bounds on what a request may cost. `/props` and the manual state them.

use std::time::Duration;

/// A million tokens are about 5 MB.
pub const BODY_BYTES: usize = 32 << 20;
pub const BODY_TIME: Duration = Duration::from_secs(120);
/// The most levels that `serde_json` reads.
pub const NESTING: usize = 127;
/// Of all the schemas in a request together.
pub const SCHEMA_BYTES: usize = 2 << 20;
pub const TOOLS: usize = 1024;
pub const TOOL_NAME_BYTES: usize = 256;
pub const STOPS: usize = 64;
pub const STOP_BYTES: usize = 1024;
/// In all the images of a request together: 2,000 screenshots, or 350 photographs.
pub const PIXELS: u64 = 1 << 32;
/// Prompts times `n`.
pub const CHOICES: usize = 128;
/// In the prompts of all choices together.
pub const TOKENS: usize = 1 << 23;
/// Tokens times the logprobs that are reported for each: in a request's prompts, and again in what is held of its answers.
pub const SCORES: usize = 1 << 20;
/// Bodies that are parsed and tokenized at a time.
pub const READERS: usize = 4;
/// Grammars that are compiled at a time, each on a thread of its own.
pub const COMPILERS: usize = 16;
/// Of the output items that `item_reference` can name, for each API key.
pub const ITEM_BYTES: usize = 64 << 20;
/// Strings at which DRY's repeats end.
pub const BREAKERS: usize = 64;
