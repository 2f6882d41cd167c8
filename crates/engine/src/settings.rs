use std::time::Instant;

use minke_graph::{CacheType, Placement, Precision};
use minke_models::ModelInfo;

use crate::{Parameter, Result, check_prompt};

/// The most prefill rows in a step.
pub const MAX_CHUNK: usize = 4096;
/// The prefill chunk that suits any device, model and depth.
pub(crate) const DEFAULT_CHUNK: usize = 512;
/// The most sequences that run at once.
pub const MAX_SEQUENCES: usize = 256;

/// Lets the machine sleep again when it is dropped.
pub type WakeLock = Box<dyn Send>;

/// Which cached prefixes a request may start from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reuse {
    /// Any cached prefix, also from another backend, precision, kernel set or build of minke, whose arithmetic differs slightly.
    All,
    /// Prefixes computed by this build, backend, precision and kernel set. After a hit on generated tokens, results are those
    /// of the uninterrupted conversation.
    #[default]
    Matching,
    /// Only matching prefixes that were computed by prefill. Results are those of a run without the cache.
    Strict,
    /// No cached prefix.
    Off,
}

/// How to run a model. Only `precision`, `cache_type` and `reuse` can change a result.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The most tokens in a sequence; by default, what the model is documented for.
    pub context: Option<usize>,
    /// Tokens that the KV pages of all sequences and cached prefixes hold together. It is never less than the context.
    pub pool: usize,
    /// Prefill rows in a step; fewer if the device cannot bind that many.
    pub chunk: usize,
    /// Steps that are deeper than this many positions have at most 512 prefill rows, since attention's work grows with both.
    pub large_chunk_depth: usize,
    /// The most sequences that run at once.
    pub sequences: usize,
    /// How far the operands of matrix products may be rounded.
    pub precision: Precision,
    /// How the KV cache is stored.
    pub cache_type: CacheType,
    /// Which cached prefixes a request may start from.
    pub reuse: Reuse,
    /// Tells this build of the engine from others, whose cached prefixes may differ in their bits.
    pub build: String,
    /// Host memory for the prefix cache's snapshots. The newest is kept whatever its size.
    pub snapshot_bytes: u64,
    /// Tokens between the snapshots within a long message or answer.
    pub snapshot_interval: usize,
    /// KV pages that a sequence reads from disk in a step, for which the other sequences wait.
    pub disk_pages_per_step: usize,
    /// Which backend has which layers and experts. It changes a result only between backends whose arithmetic differs.
    pub placement: Placement,
    /// Prefill rows whose logits a step has room for, beside those that sampling needs.
    pub prefill_logits: usize,
    /// Index scores held at once, over all rows of a step.
    pub score_budget: usize,
    /// Turns speculative decoding on: with the model's drafter if it has one, and else by prompt lookup.
    pub drafts: bool,
    /// Measures what draft tokens cost. Without a clock they count as free, and all are verified.
    pub clock: Option<fn() -> Instant>,
    /// Keeps the machine from going to sleep. The engine holds the lock while it has sequences.
    pub keep_awake: Option<fn() -> WakeLock>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            context: None,
            pool: 0,
            chunk: DEFAULT_CHUNK,
            large_chunk_depth: usize::MAX,
            sequences: 1,
            precision: Precision::Fast,
            cache_type: CacheType::F16,
            reuse: Reuse::default(),
            build: env!("CARGO_PKG_VERSION").to_owned(),
            snapshot_bytes: 1_000_000_000,
            // A V4's ring buffers are as large as the pages of 2,600 tokens.
            snapshot_interval: 8192,
            // 56 MB of V4-Flash.
            disk_pages_per_step: 32,
            placement: Placement::default(),
            prefill_logits: MAX_CHUNK,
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
        Parameter::Context.check(context as f64, 1.0, model.max_context as f64)?;
        Ok(context)
    }

    /// Checks a prompt as the engine will, without waiting for the weights.
    pub fn check_prompt(&self, model: &ModelInfo, prompt: &[u32]) -> Result<()> {
        check_prompt(model, self.context_for(model)?, prompt)
    }
}
