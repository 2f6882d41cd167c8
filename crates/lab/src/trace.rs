//! Activation tracing: records every op's results in a forward pass, and finds the first op at which two backends diverge.

use minke_graph::ops::{Candidates, Op, Ranking};
use minke_graph::{
    Backend, Bucket, CacheRange, CacheType, Capacity, Executor, Graph, PageTable, Phase, Program, Resources,
    Results, Row, Step,
};
use pollster::block_on;

use crate::compare::{Tolerance, worst_column};
use crate::prepared::decoded;
use crate::setup::PAGE_TOKENS;

/// Runs one sequence, and reads back every op's results.
pub struct Tracer {
    executor: Executor,
    program: Program,
    /// The position of the next token.
    position: usize,
}

/// An op's result, or the cache that it has written, after a step.
pub struct TracedTensor {
    /// The scope, the op's index in that scope, the op, and the result's index: `layers.2.attn.5.TopK.0`.
    pub name: String,
    /// Values in a row.
    pub width: usize,
    /// Whether `values` hold the bits of integer ids, and not floats.
    pub is_ids: bool,
    /// Whether the rows are those of a KV cache, and not those of the step.
    pub is_cache: bool,
    /// `[rows, width]`, with zeros where the op writes nothing.
    pub values: Vec<f32>,
}

/// Where two traces first differ.
#[derive(Debug)]
pub struct Divergence(pub String);

impl Tracer {
    /// The most rows in a step.
    pub const ROWS: usize = 16;

    /// Loads a model for one sequence of `tokens` tokens. `graph` builds its forward pass.
    pub fn new(
        backend: Box<dyn Backend>,
        resources: Resources,
        graph: impl FnOnce(Bucket, &Resources) -> Graph,
        tokens: usize,
        cache_type: CacheType,
    ) -> minke_graph::Result<Self> {
        let bucket = Bucket { prefill_rows: Self::ROWS, output_rows: Self::ROWS, ..Bucket::one_row(tokens) };
        let mut graph = graph(bucket, &resources);
        for stage in &mut graph.stages {
            stage.outputs = stage.nodes().filter_map(|node| Some(node.results.first()?.whole())).collect();
            graph.results.extend(stage.outputs.iter().map(|&block| (block.to_string(), block)));
        }
        let capacity = Capacity {
            sequences: 1,
            pages: tokens.div_ceil(PAGE_TOKENS),
            page_tokens: PAGE_TOKENS,
            slack: Self::ROWS,
            cache_type,
        };
        let mut executor = block_on(Executor::load(vec![backend], resources, capacity, &|_| {}))?;
        Ok(Self { program: executor.compile(graph)?, executor, position: 0 })
    }

    /// The traced forward pass.
    pub fn graph(&self) -> &Graph {
        self.program.graph()
    }

    /// Runs the next step: one decode token, or up to [`ROWS`](Self::ROWS) prefill tokens. `inputs` are the graph's inputs for them.
    pub fn step(
        &mut self,
        ids: &[u32],
        phase: Phase,
        inputs: Results,
    ) -> minke_graph::Result<Vec<TracedTensor>> {
        let capacity = *self.executor.capacity();
        let row = |(position, &token): (usize, &u32)| Row {
            sequence: 0,
            position,
            token,
            embedding: None,
            phase,
            visible: position + 1,
            has_output: true,
            ranking: Ranking::BY_LOGIT,
        };
        let sequences = vec![PageTable { slot: 0, pages: (0..capacity.pages as u32).collect() }];
        let step = Step { rows: (self.position..).zip(ids).map(row).collect(), sequences, image_width: None };
        let results = block_on(self.executor.run(&self.program, &step, inputs))?;
        self.position += ids.len();

        let nodes = Vec::from_iter(self.program.graph().stages.iter().flat_map(|stage| stage.nodes()));
        let mut traced = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            let index_in_scope = nodes[..index].iter().filter(|earlier| earlier.scope == node.scope).count();
            let name = format!("{}.{index_in_scope}.{}", node.scope, node.op.name());
            for (place, &value) in node.results.iter().enumerate() {
                let mut values = Vec::new();
                for (index, row) in step.rows.iter().enumerate() {
                    values.extend(results.row(value, index).iter().take(written(&node.op, row.visible)));
                    values.resize((index + 1) * value.width, 0.0);
                }
                let is_ids = place == 0 && matches!(node.op, Op::TopK(_) | Op::Route(_) | Op::ArgMax(_));
                traced.push(TracedTensor {
                    name: format!("{name}.{place}"),
                    width: value.width,
                    is_ids,
                    is_cache: false,
                    values,
                });
            }
            let Some(cache) = node.op.appends_to() else { continue };
            let bytes =
                block_on(self.executor.read_caches(&[CacheRange { cache, rows: 0..cache.rows(&capacity) }]))?;
            let values = decoded(cache, &capacity, &bytes);
            traced.push(TracedTensor {
                name: format!("{name}.cache"),
                width: cache.width,
                is_ids: false,
                is_cache: true,
                values,
            });
        }
        Ok(traced)
    }
}

/// How many columns an op writes for a row that attends to `visible` tokens. `usize::MAX` stands for all.
fn written(op: &Op, visible: usize) -> usize {
    let places = |candidates: Option<Candidates>, entries| {
        candidates.map_or(entries, |candidates| candidates.places(entries))
    };
    match op {
        Op::IndexScores(op) => places(op.candidates, visible / op.keys.ratio()).saturating_sub(op.first),
        Op::TopK(op) => {
            let scored = places(op.among.candidates(), visible / op.ratio).min(op.first + op.scores.width);
            scored.div_ceil(op.among.block())
        }
        _ => usize::MAX,
    }
}

impl Divergence {
    /// Compares two traces of the step that starts at `position`. Ids must be equal, and values within the fraction `share` of their
    /// row's largest magnitude.
    pub fn between(
        expected: &[TracedTensor],
        found: &[TracedTensor],
        position: usize,
        share: f32,
    ) -> Option<Self> {
        expected.iter().zip(found).find_map(|(expected, found)| {
            let tolerance = if expected.is_ids { Tolerance::Exact } else { Tolerance::OfRow(share) };
            let mut rows =
                expected.values.chunks(expected.width).zip(found.values.chunks(expected.width)).enumerate();
            let (row, column, values) = rows.find_map(|(row, (a, b))| {
                worst_column(a, b, tolerance, true).map(|at| (row, at, [b[at], a[at]]))
            })?;
            let [found, reference] =
                values.map(
                    |value| if expected.is_ids { value.to_bits().to_string() } else { format!("{value:e}") },
                );
            let place =
                if expected.is_cache { format!("row {row}") } else { format!("position {}", position + row) };
            Some(Self(format!("{}, {place}, column {column}: {found} against {reference}", expected.name)))
        })
    }
}
