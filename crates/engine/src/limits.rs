//! From settings to the sizes of caches, steps and buckets.

use minke_graph::ops::Op;
use minke_graph::{
    Bucket, CacheType, Capacity, PASS_ROWS, Phase, Precision, Readout, Resources, Rows, Step, Storage,
};
use minke_models::{MAX_DRAFT_TOKENS, Model};

use crate::runner::programs::GraphKind;
use crate::settings::DEFAULT_CHUNK;
use crate::{Error, MAX_CHUNK, MAX_SEQUENCES, Parameter, Result, Settings};

/// Positions in a page of the KV cache. vLLM calls this the block size.
pub const PAGE_TOKENS: usize = 256;
/// Up to so many decode rows, every sequence has room for a whole draft. Beyond, each has room for one draft token on average.
const DRAFT_ROWS: usize = 64;
/// The most prefill rows times depth. Attention and index scores grow with both, so chunks shrink beyond 128K tokens.
const MAX_ROW_POSITIONS: usize = 1 << 27;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The most tokens in a sequence.
    pub context: usize,
    /// The most sequences that run at once.
    pub sequences: usize,
    /// The most prefill rows in a graph.
    pub chunk: usize,
    /// See [`Settings::large_chunk_depth`].
    large_chunk_depth: usize,
    /// Chunks in a step. There are several only with pipeline parallelism.
    pipeline_depth: usize,
    /// The batches that can be in flight at once, each on another device.
    pub pipelined_devices: usize,
    /// The most decode rows in a step, draft tokens included.
    pub decode_rows: usize,
    /// The most rows in a step whose logits are computed.
    pub output_rows: usize,
    /// Whether speculative decoding is on.
    pub drafts: bool,
    /// Whether the model makes embeddings, so that graphs which read back hidden states are planned for.
    embeds: bool,
    /// See [`ModelInfo::receptive_field`](minke_models::ModelInfo::receptive_field).
    pub receptive_field: Option<usize>,
    score_budget: usize,
    precision: Precision,
}

/// A step's rows, from which its bucket follows.
#[derive(Clone, Copy)]
struct RowCounts {
    prefill: usize,
    decode: usize,
    output: usize,
}

/// Rounds a depth up to 128 times a power of four, so that a long generation compiles few graphs.
fn rounded_depth(depth: usize) -> usize {
    128 << (2 * depth.div_ceil(128).next_power_of_two().ilog2().div_ceil(2))
}

impl Limits {
    /// `block_bytes` is the most that every device can hold in one block of values.
    pub fn new(settings: &Settings, model: &Model, resources: &Resources, block_bytes: u64) -> Result<Self> {
        let context = settings.context_for(model.info())?;
        Parameter::Chunk.check(settings.chunk as f64, 1.0, MAX_CHUNK as f64)?;
        Parameter::Parallel.check(settings.sequences as f64, 1.0, MAX_SEQUENCES as f64)?;
        let packs = resources
            .caches()
            .all(|cache| cache.smallest != Storage::F16 && cache.smallest.suits(cache.width));
        if settings.cache_type == CacheType::Packed && !packs {
            return Err(Error::CannotPack);
        }

        let probe = Bucket { taps: true, ..Bucket::one_row(context) };
        let graph = model.graph(probe, resources);
        let nodes = || graph.stages.iter().flat_map(|stage| stage.nodes());
        let fitting = |rows: Rows| {
            // Index scores have a budget of their own.
            let blocks =
                nodes().filter(|node| !matches!(node.op, Op::IndexScores(_))).flat_map(|node| &node.results);
            let widest = blocks
                .chain(&graph.inputs)
                .filter(|value| value.rows == rows)
                .map(|value| value.stride)
                .max()
                .unwrap_or(1);
            (block_bytes / (4 * widest as u64)).clamp(1, 1 << 20) as usize
        };
        let drafted =
            (settings.sequences * (1 + MAX_DRAFT_TOKENS)).min(DRAFT_ROWS).max(2 * settings.sequences);
        let outputs = if settings.drafts { drafted } else { settings.sequences };
        let decode_rows = outputs.next_power_of_two().max(PASS_ROWS);
        let chunk = settings.chunk.min(context).min(fitting(Rows::All).saturating_sub(decode_rows).max(1));
        let output_rows = fitting(Rows::Output).min(decode_rows + settings.prefill_logits.min(chunk));
        let Settings { score_budget, precision, .. } = *settings;
        Ok(Self {
            context,
            sequences: settings.sequences,
            drafts: settings.drafts,
            embeds: matches!(model.pooler(), Ok(Some(_))),
            chunk,
            large_chunk_depth: settings.large_chunk_depth,
            pipeline_depth: settings.placement.pipeline_depth(),
            pipelined_devices: settings.placement.pipelined_devices(),
            decode_rows,
            output_rows,
            receptive_field: model.info().receptive_field,
            score_budget,
            precision,
        })
    }

    #[cfg(test)]
    pub fn without_model(sequences: usize, context: usize, chunk: usize) -> Self {
        Self {
            context,
            sequences,
            chunk,
            large_chunk_depth: usize::MAX,
            pipeline_depth: 1,
            pipelined_devices: 1,
            decode_rows: PASS_ROWS,
            output_rows: PASS_ROWS,
            drafts: false,
            embeds: false,
            receptive_field: None,
            score_budget: 1,
            precision: Precision::Exact,
        }
    }

    pub fn with_context(self, context: usize) -> Self {
        Self { context, chunk: self.chunk.min(context), ..self }
    }

    pub fn capacity(&self, settings: &Settings) -> Capacity {
        Capacity {
            sequences: settings.sequences,
            pages: settings.pool.max(self.context).div_ceil(PAGE_TOKENS),
            page_tokens: PAGE_TOKENS,
            slack: (self.pipeline_depth * self.chunk).min(self.context).max(self.decode_rows),
            cache_type: settings.cache_type,
        }
    }

    fn depth_bucket(&self, depth: usize) -> usize {
        rounded_depth(depth).min(self.context)
    }

    /// Prefill rows in a step that starts at `position`.
    pub fn chunk_from(&self, position: usize) -> usize {
        self.pipeline_depth * self.chunk_at(self.depth_bucket(position + self.pipeline_depth * self.chunk))
    }

    fn chunk_at(&self, depth: usize) -> usize {
        let chunk = if depth > self.large_chunk_depth { self.chunk.min(DEFAULT_CHUNK) } else { self.chunk };
        chunk.min(MAX_ROW_POSITIONS / rounded_depth(depth)).max(1)
    }

    fn depths(&self) -> impl Iterator<Item = usize> {
        let deeper = |&depth: &usize| (depth < self.context).then(|| self.depth_bucket(depth + 1));
        std::iter::successors(Some(self.depth_bucket(1)), deeper)
    }

    /// The most rows in a pass of a drafter.
    pub fn draft_rows(&self) -> usize {
        (1 << self.decode_rows.min(self.output_rows).ilog2()).clamp(PASS_ROWS, DRAFT_ROWS)
    }

    /// A drafter has only sliding-window attention, so one depth serves all.
    pub fn draft_bucket(&self, rows: usize) -> Bucket {
        Bucket {
            decode_rows: rows.next_power_of_two(),
            output_rows: 0,
            precision: self.precision,
            ..Bucket::one_row(self.context.next_multiple_of(PAGE_TOKENS))
        }
    }

    fn draft_kinds(&self, model: &Model, rows: usize) -> impl Iterator<Item = GraphKind> + use<> {
        let passes = model.drafter().map_or(&[][..], |drafter| drafter.passes());
        let bucket = self.draft_bucket(rows);
        passes.iter().map(move |&pass| (Some(pass), bucket))
    }

    /// The largest of each of a drafter's graphs, and then of the model's at each depth.
    pub fn largest_kinds(&self, model: &Model) -> impl Iterator<Item = GraphKind> {
        let most = RowCounts { prefill: 1, decode: self.decode_rows, output: self.output_rows };
        let largest = move |depth| Bucket { hidden_states: self.embeds, ..self.bucket_of(depth, most) };
        let of_model = self.depths().map(move |depth| (None, largest(depth)));
        self.draft_kinds(model, self.draft_rows()).chain(of_model)
    }

    /// Every graph that reads back no per-layer hidden states, some more than once.
    pub fn all_kinds(&self, model: &Model) -> impl Iterator<Item = GraphKind> {
        let drafting = (0..=self.draft_rows().ilog2()).flat_map(|power| self.draft_kinds(model, 1 << power));
        self.all_buckets(model).into_iter().map(|bucket| (None, bucket)).chain(drafting)
    }

    fn all_buckets(&self, model: &Model) -> Vec<Bucket> {
        let mut buckets = Vec::new();
        for depth in self.depths() {
            for power in 0..=self.decode_rows.ilog2() {
                let decoding = self.bucket_of(depth, RowCounts { prefill: 0, decode: 1 << power, output: 1 });
                let readouts = [Readout::Logits, model.sampling_readout(), Readout::ArgMax];
                buckets.extend(readouts.map(|readout| Bucket { readout, ..decoding }));
            }
            for decode in [0, 1] {
                for output in [1, self.decode_rows, self.output_rows] {
                    let prefilling = self.bucket_of(depth, RowCounts { prefill: 1, decode, output });
                    buckets.push(prefilling);
                    buckets.extend(self.embeds.then_some(Bucket { hidden_states: true, ..prefilling }));
                }
            }
            let without_logits = self.bucket_of(depth, RowCounts { prefill: 1, decode: 0, output: 0 });
            if self.receptive_field.is_some() {
                buckets.push(Bucket { early_exit: true, ..without_logits });
            }
            if self.embeds {
                buckets.push(Bucket { hidden_states: true, ..without_logits });
            }
        }
        buckets
    }

    pub fn bucket(&self, step: &Step) -> Bucket {
        let rows = RowCounts {
            prefill: step.count(Phase::Prefill),
            decode: step.count(Phase::Decode),
            output: step.live(Rows::Output),
        };
        self.bucket_of(self.depth_bucket(step.depth()), rows)
    }

    /// Steps that only decode get kernels for just their rows. Beside a prefill chunk that saves nothing, so there are few buckets.
    fn bucket_of(&self, depth: usize, rows: RowCounts) -> Bucket {
        let prefill = self.chunk_at(depth);
        let padded = match rows {
            RowCounts { prefill: 0, decode, .. } => RowCounts {
                prefill: 0,
                decode: decode.next_power_of_two(),
                output: decode.next_power_of_two(),
            },
            RowCounts { decode: 0, output: ..=1, .. } => RowCounts { prefill, ..rows },
            RowCounts { decode, output, .. } => RowCounts {
                prefill,
                decode: if decode == 0 { 0 } else { self.decode_rows },
                output: if output <= self.decode_rows { self.decode_rows } else { self.output_rows },
            },
        };
        Bucket {
            prefill_rows: padded.prefill,
            decode_rows: padded.decode,
            output_rows: padded.output.min(self.output_rows),
            depth,
            score_tile: (self.score_budget / (padded.prefill + padded.decode)).max(1),
            taps: false,
            hidden_states: false,
            readout: Readout::Logits,
            early_exit: false,
            precision: self.precision,
        }
    }
}
