//! Runs the vision encoder, a chunk of patches in each step, so that other sequences keep decoding.
//!
//! No patch can attend until all have their keys, so the encoder makes one pass over the patches for each of its blocks.

use minke_graph::ops::Ranking;
use minke_graph::{
    Bucket, Capacity, Executor, Graph, PageTable, Phase, Program, Results, Row, SlotEnvelope, Step,
};
use minke_models::VisionEncoder;

use crate::batch::ImageUpdate;
use crate::limits::PAGE_TOKENS;
use crate::memory::slot_bytes;
use crate::{ImageToken, Result, Settings};

/// Patches in a step. That is at most 16 billion multiply-adds, about as much as one token of V4.1.
const CHUNK: usize = 512;

fn capacity(encoder: &VisionEncoder, settings: &Settings) -> Capacity {
    let pages = encoder.geometry().max_patches().div_ceil(PAGE_TOKENS);
    Capacity { sequences: 1, pages, page_tokens: PAGE_TOKENS, slack: CHUNK, cache_type: settings.cache_type }
}

fn graphs(encoder: &VisionEncoder, settings: &Settings) -> Vec<Graph> {
    let bucket = Bucket {
        prefill_rows: CHUNK,
        decode_rows: 0,
        output_rows: CHUNK,
        precision: settings.precision,
        ..Bucket::one_row(encoder.geometry().max_patches())
    };
    (0..=encoder.passes()).map(|pass| encoder.graph(pass, bucket)).collect()
}

/// The memory that an encoder takes from the first image on: weights, KV cache, scratch, and the largest image's activations
/// on the host.
pub(crate) fn bytes(encoder: &VisionEncoder, settings: &Settings) -> u64 {
    let resources = encoder.resources();
    let graphs = graphs(encoder, settings);
    let mut scratch = SlotEnvelope::default();
    for stage in graphs.iter().flat_map(|graph| &graph.stages) {
        scratch.cover(stage);
    }
    let host_floats = 2 * encoder.geometry().max_patches() * graphs[1].inputs[0].width;
    let kv_bytes: u64 = resources.caches().map(|cache| cache.bytes(&capacity(encoder, settings))).sum();
    resources.bytes_on(0).iter().sum::<u64>() + kv_bytes + slot_bytes(&scratch) + 4 * host_floats as u64
}

/// The encoder on a backend of its own, so that its KV cache is in no snapshot.
pub(super) struct VisionRunner {
    executor: Executor,
    passes: Vec<Program>,
    job: Option<Job>,
}

/// An image on its way through the passes.
struct Job {
    key: [u8; 32],
    pass: usize,
    /// Rows of this pass that are computed.
    done: usize,
    input: Vec<f32>,
    output: Vec<f32>,
}

impl VisionRunner {
    /// Loads the encoder on the first device of `beside`.
    pub async fn load(encoder: &VisionEncoder, beside: &Executor, settings: &Settings) -> Result<Self> {
        let backends = vec![beside.another_backend().await?];
        let mut resources = encoder.resources().clone();
        if settings.placement.streams() {
            resources.detach();
        }
        let mut executor = Executor::load(backends, resources, capacity(encoder, settings), &|_| {}).await?;
        let graphs = graphs(encoder, settings);
        executor.reserve(&graphs)?;
        let passes = graphs.into_iter().map(|graph| executor.compile(graph)).collect::<Result<_, _>>()?;
        Ok(Self { executor, passes, job: None })
    }

    /// Computes one more chunk of an image. Any other image that was begun is dropped.
    pub async fn encode_chunk(&mut self, encoder: &VisionEncoder, token: &ImageToken) -> ImageUpdate {
        let new_job =
            || Job { key: token.key, pass: 0, done: 0, input: token.image.patches(), output: Vec::new() };
        let mut job = self.job.take().filter(|job| job.key == token.key).unwrap_or_else(new_job);
        let plan = token.image.plan();
        let program = &self.passes[job.pass];
        let x = program.graph().inputs[0];
        let (_, y) = program.graph().results[0];
        let count = job.input.len() / x.width;
        let rows = job.done..count.min(job.done + CHUNK);

        let row = |position| Row {
            sequence: 0,
            position,
            token: 0,
            embedding: None,
            phase: Phase::Prefill,
            visible: count,
            has_output: true,
            ranking: Ranking::BY_LOGIT,
        };
        let step = Step {
            rows: rows.clone().map(row).collect(),
            sequences: vec![PageTable { slot: 0, pages: (0..count.div_ceil(PAGE_TOKENS) as u32).collect() }],
            image_width: Some(plan.patches[1]),
        };
        let mut inputs = Results::default();
        inputs.insert(x, job.input[rows.start * x.width..rows.end * x.width].to_vec());
        let results = self.executor.run(program, &step, inputs).await?;
        for row in 0..rows.len() {
            job.output.extend_from_slice(results.row(y, row));
        }

        job.done = rows.end;
        if job.done == count {
            job.pass += 1;
            job.done = 0;
            job.input = std::mem::take(&mut job.output);
            if job.pass == encoder.passes() {
                job.input = encoder.merge(plan, &job.input);
            } else if job.pass == self.passes.len() {
                return Ok(Some(encoder.block(plan, &job.input)));
            }
        }
        self.job = Some(job);
        Ok(None)
    }
}
