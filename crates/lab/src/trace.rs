//! Every op's results in a forward pass, and the first at which two backends part.

use minke_graph::ops::{Candidates, Op};
use minke_graph::{
    Backend, CacheRange, CacheType, Capacity, Executor, Graph, PageTable, Phase, Program, Resources, Results,
    Row, Step,
};
use pollster::block_on;

use crate::compare::{Tolerance, worst};
use crate::prepared::decoded;
use crate::setup::PAGE_TOKENS;

/// Runs one sequence, and keeps what each op gives.
pub struct Tracer {
    executor: Executor,
    program: Program,
    done: usize,
}

/// An op's result, or the cache that it has written, after a step.
pub struct Traced {
    /// Its scope, its op's place in that scope, the op, and which result it is: `layers.2.attn.5.TopK.0`.
    pub name: String,
    /// Values in a row.
    pub width: usize,
    /// Whether they are the bits of ids.
    pub is_ids: bool,
    /// Whether its rows are a cache's, and not the step's.
    pub is_cache: bool,
    /// Zero where the op writes nothing.
    pub values: Vec<f32>,
}

/// Where two traces first differ.
#[derive(Debug)]
pub struct Parting(pub String);

impl Tracer {
    /// Rows in a step.
    pub const ROWS: usize = 16;

    /// For a sequence of so many tokens. `graph` makes the model's forward pass.
    pub fn new(
        backend: Box<dyn Backend>,
        resources: Resources,
        graph: impl FnOnce(minke_graph::Bucket, &Resources) -> Graph,
        (tokens, cache_type): (usize, CacheType),
    ) -> minke_graph::Result<Self> {
        let [prefill_rows, output_rows] = [Self::ROWS; 2];
        let bucket =
            minke_graph::Bucket { prefill_rows, output_rows, ..minke_graph::Bucket::one_row(tokens) };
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
        Ok(Self { program: executor.compile(graph)?, executor, done: 0 })
    }

    /// What it runs.
    pub fn graph(&self) -> &Graph {
        self.program.graph()
    }

    /// Goes on with one output token, or with up to [`ROWS`](Self::ROWS) prompt tokens, given the graph's inputs for them.
    pub fn step(&mut self, ids: &[u32], phase: Phase, inputs: Results) -> minke_graph::Result<Vec<Traced>> {
        let capacity = *self.executor.capacity();
        let row = |(position, &token): (usize, &u32)| Row {
            sequence: 0,
            position,
            token,
            embedding: None,
            phase,
            visible: position + 1,
            has_output: true,
        };
        let sequences = vec![PageTable { slot: 0, pages: (0..capacity.pages as u32).collect() }];
        let step = Step { rows: (self.done..).zip(ids).map(row).collect(), sequences, image_width: None };
        let results = block_on(self.executor.run(&self.program, &step, inputs))?;
        self.done += ids.len();

        let (nodes, mut traced) =
            (Vec::from_iter(self.program.graph().stages.iter().flat_map(|stage| stage.nodes())), Vec::new());
        for (index, node) in nodes.iter().enumerate() {
            let name = format!(
                "{}.{}.{}",
                node.scope,
                nodes[..index].iter().filter(|own| own.scope == node.scope).count(),
                node.op.name()
            );
            for (place, &value) in node.results.iter().enumerate() {
                let mut values = Vec::new();
                for (index, row) in step.rows.iter().enumerate() {
                    values.extend(results.row(value, index).iter().take(written(&node.op, row.visible)));
                    values.resize((index + 1) * value.width, 0.0);
                }
                let is_ids = place == 0 && matches!(node.op, Op::TopK(_) | Op::Route(_) | Op::ArgMax(_));
                traced.push(Traced {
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
            traced.push(Traced {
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

/// Columns that an op writes for a row.
fn written(op: &Op, visible: usize) -> usize {
    let places =
        |candidates: Option<Candidates>, entries| candidates.map_or(entries, |own| own.places(entries));
    match op {
        Op::IndexScores(op) => places(op.candidates, visible / op.keys.ratio()).saturating_sub(op.first),
        Op::TopK(op) => {
            let scored = places(op.among.candidates(), visible / op.ratio).min(op.first + op.scores.width);
            scored.div_ceil(op.among.block())
        }
        _ => usize::MAX,
    }
}

impl Parting {
    /// In two traces of the step at a position: ids that differ, or values by more than a `share` of their row's largest.
    pub fn between(expected: &[Traced], found: &[Traced], position: usize, share: f32) -> Option<Self> {
        expected.iter().zip(found).find_map(|(expected, found)| {
            let tolerance = if expected.is_ids { Tolerance::Exact } else { Tolerance::OfRow(share) };
            let mut rows =
                expected.values.chunks(expected.width).zip(found.values.chunks(expected.width)).enumerate();
            let (row, column, values) = rows
                .find_map(|(row, (a, b))| worst(a, b, tolerance, true).map(|at| (row, at, [b[at], a[at]])))?;
            let [found, wanted] =
                values.map(
                    |value| if expected.is_ids { value.to_bits().to_string() } else { format!("{value:e}") },
                );
            let place =
                if expected.is_cache { format!("row {row}") } else { format!("position {}", position + row) };
            Some(Self(format!("{}, {place}, column {column}: {found} against {wanted}", expected.name)))
        })
    }
}
