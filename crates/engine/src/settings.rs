use std::time::Instant;

use minke_graph::{CacheType, Placement, Precision};
use minke_models::ModelInfo;

use crate::error::within;
use crate::request::{check_length, check_tokens};
use crate::{Result, Token};

/// The most prompt rows in a step.
pub const MAX_CHUNK: usize = 4096;
/// The most sequences that run at once.
pub const MAX_SEQUENCES: usize = 256;

/// Lets the machine sleep again when it is dropped.
pub type WakeLock = Box<dyn Send>;

/// Which cached prefixes a request may start from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reuse {
    /// Any, also from another backend, precision, kernel set or build of minke, whose arithmetic differs slightly.
    All,
    /// Those computed by this build, backend, precision and kernel set. After a hit on generated tokens, results are those of
    /// the uninterrupted conversation.
    #[default]
    Matching,
    /// Of those, only the ones computed as a prompt. Results are those of a cold run.
    Strict,
    /// None.
    Off,
}

/// How to run a model. Only `precision`, `cache_type` and `reuse` can change a result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Tokens in a sequence; what the model is documented for if absent.
    pub context: Option<usize>,
    /// Tokens that the pages of all sequences and cached prefixes hold together. It is never less than the context.
    pub pool: usize,
    /// Prompt rows in a step; fewer if the device cannot bind that many.
    pub chunk: usize,
    /// Sequences that run at once.
    pub sequences: usize,
    /// Further ones that may wait.
    pub queue: usize,
    /// How far products may round.
    pub precision: Precision,
    /// How the cache is stored.
    pub cache_type: CacheType,
    /// Which cached prefixes count.
    pub reuse: Reuse,
    /// Tells this build of the engine from others, whose cached prefixes may differ in their bits.
    pub build: String,
    /// Host memory for the checkpoints of cached prefixes. The newest is kept whatever its size.
    pub checkpoint_bytes: u64,
    /// Tokens between the checkpoints within a long message or answer.
    pub checkpoint_interval: usize,
    /// Pages that a sequence reads from disk in a step, for which the others wait.
    pub fetched_pages: usize,
    /// Which backend has what. It changes a result only between backends whose arithmetic differs.
    pub placement: Placement,
    /// Prompt rows whose logits a step has room for, beside those that generating needs.
    pub prompt_logits: usize,
    /// Index scores held at once, over all rows of a step.
    pub score_budget: usize,
    /// Whether answers are drafted: by the model's drafter if it has one, and else by lookup.
    pub drafts: bool,
    /// Measures what drafts cost. Without one they count as free, and every guess is checked.
    pub clock: Option<fn() -> Instant>,
    /// Keeps the machine from going to sleep. The engine holds the lock while it has sequences.
    pub keep_awake: Option<fn() -> WakeLock>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            context: None,
            pool: 0,
            chunk: 512,
            sequences: 1,
            queue: 256,
            precision: Precision::Fast,
            cache_type: CacheType::F16,
            reuse: Reuse::default(),
            build: env!("CARGO_PKG_VERSION").to_owned(),
            checkpoint_bytes: 1_000_000_000,
            // A V4's tail is as large as the pages of 2,600 tokens.
            checkpoint_interval: 8192,
            // 56 MB of V4-Flash.
            fetched_pages: 32,
            placement: Placement::default(),
            prompt_logits: MAX_CHUNK,
            score_budget: 1 << 23,
            drafts: false,
            clock: None,
            keep_awake: None,
        }
    }
}

impl Settings {
    /// The context that a model gets.
    pub fn context_for(&self, model: &ModelInfo) -> Result<usize> {
        let context = self.context.unwrap_or(model.documented_context);
        within("--ctx-size", context as f64, 1.0, model.max_context as f64).map(|()| context)
    }

    /// Checks a prompt as the engine will, without waiting for the weights.
    pub fn check_prompt(&self, model: &ModelInfo, prompt: &[u32]) -> Result<()> {
        let context = self.context_for(model)?;
        // A token takes many times the memory of its id.
        check_length(model, context, prompt.len())?;
        check_tokens(model, context, &Token::prompt(prompt))
    }
}
