//! The kernels that a model's graphs launch on a device, found without loading it.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use minke_engine::{PAGE_TOKENS, Settings};
use minke_gpu::{Abilities, Kernel, Options};
use minke_graph::{Bucket, Capacity, PASS_ROWS, Readout};
use minke_models::Model;
use minke_runtime::Precision;

use super::source_error;
use crate::args::ModelArgs;

/// A context length, in tokens, at which the sparse-attention indexer has more entries than it selects.
const DEPTH: usize = 8192;

/// A kernel, and the rows of the first graph that launches it.
pub struct Pipeline {
    pub kernel: Arc<Kernel>,
    pub rows: usize,
}

/// Each distinct kernel of the graphs that decode 1 row greedily, sample 8, and prefill a chunk. Only the model's headers are read.
pub fn of_model(
    model: &ModelArgs,
    precision: Precision,
    options: &Options,
    abilities: &Abilities,
) -> Result<Vec<Pipeline>> {
    let (model, resources) = Model::load(&model.headers()?)?;
    let settings = settings_at(precision);
    let depth = DEPTH.min(model.info().max_context);
    let capacity = Capacity {
        sequences: PASS_ROWS,
        pages: depth.div_ceil(PAGE_TOKENS),
        page_tokens: PAGE_TOKENS,
        slack: settings.chunk,
        cache_type: settings.cache_type,
    };
    let decode = Bucket { precision: settings.precision, ..Bucket::one_row(depth) };
    let buckets = [
        Bucket { readout: Readout::ArgMax, ..decode },
        Bucket {
            decode_rows: PASS_ROWS,
            output_rows: PASS_ROWS,
            readout: model.sampling_readout(),
            ..decode
        },
        Bucket { prefill_rows: settings.chunk, decode_rows: 0, ..decode },
    ];
    let mut pipelines = Vec::new();
    for bucket in buckets {
        let stage = &model.graph(bucket, &resources).stages[0];
        let kernels =
            minke_gpu::shaders_of(stage, &resources, &capacity, options, abilities).map_err(source_error)?;
        let rows = bucket.prefill_rows + bucket.decode_rows;
        pipelines.extend(kernels.into_iter().map(|kernel| Pipeline { kernel, rows }));
    }
    drop_repeats(&mut pipelines);
    Ok(pipelines)
}

/// The engine's default settings at a precision.
pub fn settings_at(precision: Precision) -> Settings {
    let mut loading = minke_runtime::Options::default();
    loading.precision = precision;
    loading.settings()
}

/// Drops each pipeline whose source equals an earlier one's.
pub fn drop_repeats(pipelines: &mut Vec<Pipeline>) {
    let mut sources = HashSet::new();
    pipelines.retain(|pipeline| sources.insert(pipeline.kernel.source().to_owned()));
}
