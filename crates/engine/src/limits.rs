//! From settings to the sizes of caches, steps and buckets.

use minke_graph::ops::Op;
use minke_graph::{Bucket, Capacity, Class, Precision, Resources, Rows, Step};
use minke_models::{Model, ModelInfo};

use crate::error::within;
use crate::request::check_tokens;
use crate::{Result, Token};

/// The most prompt rows in a step.
pub const MAX_CHUNK: usize = 4096;
const MAX_SEQUENCES: usize = 256;
pub(crate) const PAGE_TOKENS: usize = 256;
/// Output rows that a step always has room for: what a mat-vec takes at a pass.
const MIN_OUTPUT_ROWS: usize = 8;
/// Prompt rows times depth. Attention and index scores grow with both, so chunks shrink from 256K tokens on.
const MAX_ROW_POSITIONS: usize = 1 << 27;

/// How to run a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Tokens in a sequence; the model's limit if absent.
    pub context: Option<usize>,
    /// Prompt rows in a step; fewer if the device cannot bind that many. It changes no result.
    pub chunk: usize,
    /// Sequences that can be open at once.
    pub sequences: usize,
    /// How the cache is stored.
    pub precision: Precision,
    /// For each backend after the first, the layer at which it takes over.
    pub cuts: Vec<usize>,
    /// Whether a step has room for the logits of a whole chunk, and not only for those that generating needs. It
    /// changes no result.
    pub prompt_logits: bool,
    /// Index scores held at once, over all rows of a step. It changes no result.
    pub score_budget: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            context: None,
            chunk: 512,
            sequences: 1,
            precision: Precision::Fast,
            cuts: Vec::new(),
            prompt_logits: true,
            score_budget: 1 << 23,
        }
    }
}

impl Settings {
    /// The context that a model gets.
    pub fn context_for(&self, model: &ModelInfo) -> Result<usize> {
        let context = self.context.unwrap_or(model.max_context);
        within("--ctx-size", context as f64, 1.0, model.max_context as f64).map(|()| context)
    }

    /// Checks a prompt as the engine will, without waiting for the weights.
    pub fn check_prompt(&self, model: &ModelInfo, prompt: &[u32]) -> Result<()> {
        check_tokens(model, self.context_for(model)?, 0, &Token::prompt(prompt))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub context: usize,
    pub chunk: usize,
    pub output_rows: usize,
    pub wanted_rows: usize,
    score_budget: usize,
}

impl Limits {
    /// `block_bytes` is the most that every device can hold in one block of values.
    pub fn new(settings: &Settings, model: &Model, resources: &Resources, block_bytes: u64) -> Result<Self> {
        let context = settings.context_for(model.info())?;
        within("--chunk", settings.chunk as f64, 1.0, MAX_CHUNK as f64)?;
        within("the number of sequences", settings.sequences as f64, 1.0, MAX_SEQUENCES as f64)?;

        let probe = Bucket {
            prompt_rows: 1,
            output_rows: 0,
            wanted_rows: 1,
            depth: context,
            score_tile: context,
            taps: true,
        };
        let graph = model.graph(probe, resources);
        let nodes = || graph.stages.iter().flat_map(|stage| stage.nodes());
        let fitting = |rows: Rows| {
            // Index scores have a budget of their own.
            let blocks =
                nodes().filter(|node| !matches!(node.op, Op::IndexScores(_))).flat_map(|node| &node.results);
            let widest =
                blocks.filter(|value| value.rows == rows).map(|value| value.stride).max().unwrap_or(1);
            (block_bytes / (4 * widest as u64)).clamp(1, 1 << 20) as usize
        };
        let output_rows = settings.sequences.next_power_of_two().max(MIN_OUTPUT_ROWS);
        let chunk = settings.chunk.min(context).min(fitting(Rows::All).saturating_sub(output_rows).max(1));
        let wanted_rows =
            fitting(Rows::Wanted).min(output_rows + if settings.prompt_logits { chunk } else { 0 });
        Ok(Self { context, chunk, output_rows, wanted_rows, score_budget: settings.score_budget })
    }

    pub fn with_context(self, context: usize) -> Self {
        Self { context, chunk: self.chunk.min(context), ..self }
    }

    pub fn capacity(&self, settings: &Settings) -> Capacity {
        Capacity {
            sequences: settings.sequences,
            pages: settings.sequences * self.context.div_ceil(PAGE_TOKENS),
            page_tokens: PAGE_TOKENS,
            slack: self.chunk.max(self.output_rows),
            precision: settings.precision,
        }
    }

    /// Depths come in steps of four, so that a long generation compiles few graphs.
    fn depth_bucket(&self, depth: usize) -> usize {
        let mut bucket: usize = 128;
        while bucket < depth {
            bucket *= 4;
        }
        bucket.min(self.context)
    }

    /// Prompt rows in a step that starts at `position`.
    pub fn chunk_from(&self, position: usize) -> usize {
        self.chunk_at(self.depth_bucket(position + self.chunk))
    }

    fn chunk_at(&self, depth: usize) -> usize {
        self.chunk.min(MAX_ROW_POSITIONS / depth).max(1)
    }

    /// The largest bucket at each depth.
    pub fn largest_buckets(&self) -> impl Iterator<Item = Bucket> {
        let deeper = |&depth: &usize| (depth < self.context).then(|| self.depth_bucket(depth + 1));
        std::iter::successors(Some(self.depth_bucket(1)), deeper).map(|depth| {
            let (prompt_rows, output_rows) = (self.chunk_at(depth), self.output_rows);
            let score_tile = (self.score_budget / (prompt_rows + output_rows)).max(1);
            Bucket { prompt_rows, output_rows, wanted_rows: self.wanted_rows, depth, score_tile, taps: false }
        })
    }

    pub fn bucket(&self, step: &Step, taps: bool) -> Bucket {
        let rounded = |rows: usize| if rows == 0 { 0 } else { rows.next_power_of_two() };
        let depth = self.depth_bucket(step.depth());
        let prompt_rows = if step.count(Class::Prompt) > 0 { self.chunk_at(depth) } else { 0 };
        let output_rows = rounded(step.count(Class::Output));
        let wanted_rows = rounded(step.live(Rows::Wanted)).min(self.wanted_rows);
        let score_tile = (self.score_budget / (prompt_rows + output_rows)).max(1);
        Bucket { prompt_rows, output_rows, wanted_rows, depth, score_tile, taps }
    }
}
