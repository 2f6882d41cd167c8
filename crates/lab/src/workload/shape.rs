//! The dimensions and formats that decide an op's speed, read from a model's graph and rebuilt on seeded inputs.
//!
//! A shape's `Debug`, `Display` and serde forms are keys in stored device records and tunings. Those of existing models
//! must not change, so a new kind of op gets a new variant and not a new field.

use std::fmt;

use minke_formats::Format;
use minke_graph::ops::{
    Among, Embed, Experts, Mlp, Norm, Op, Project, Route, Scoring, Selection, SparseAttention, SwiGlu,
    UnfoldStreams,
};
use minke_graph::{Matrix, Resources};
use serde::{Deserialize, Serialize};

use super::{DEPTH, Size};
use crate::cases::{CLOSE, attention, experts, indexer, streams};
use crate::setup::{Setup, VOCABULARY};

/// The most rows that a rebuilt matrix gets. Only a vocabulary has more, and more rows show nothing new.
const MAX_ROWS: usize = 32_768;

/// A matrix: its format's name, its rows and its columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Weights(String, usize, usize);

/// One variant for each op that is checked and timed on a model's dimensions, under the op's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Shape {
    Embed(Weights),
    Project(Vec<Weights>),
    SwiGlu([Weights; 2]),
    Experts {
        matrices: [Weights; 3],
        /// Gate, up and down, or nothing without a shared expert.
        shared: Vec<Weights>,
        experts: usize,
        k: usize,
    },
    SparseAttention {
        heads: usize,
        dim: usize,
        kv_heads: usize,
        span: Option<usize>,
        ratio: Option<usize>,
        k: Option<usize>,
        appended: Option<usize>,
    },
    /// A `SparseAttention` with a weighted QK norm, or with a sliding window over the paged KV cache.
    GroupedAttention {
        heads: usize,
        dim: usize,
        kv_heads: usize,
        normed: bool,
        paged_window: Option<usize>,
    },
    IndexScores {
        heads: usize,
        dim: usize,
    },
    TopK {
        k: usize,
    },
    Compress {
        ratio: usize,
        blocks: usize,
        dim: usize,
    },
    Store {
        dim: usize,
    },
    FoldStreams {
        streams: usize,
        dim: usize,
        format: String,
        k: Option<usize>,
        rounds: Option<usize>,
    },
    UnfoldStreams {
        streams: usize,
        dim: usize,
        k: usize,
    },
    Route {
        experts: usize,
        k: usize,
        by: Routing,
    },
    Norm {
        dim: usize,
    },
    /// A `FoldStreams` with the router that follows it, which a GPU fuses.
    FoldAndRoute {
        fold: Box<Shape>,
        router: Weights,
        k: usize,
        by: Routing,
    },
    /// A `Store` with the compressors that follow it, which a GPU fuses. Each has a ratio, a number of blocks and a width.
    StoreAndCompress {
        dim: usize,
        compressors: Vec<[usize; 3]>,
    },
    /// `IndexScores` in a step with prefill rows, which has another pipeline.
    PrefillIndexScores {
        heads: usize,
        dim: usize,
    },
}

/// The kind of MoE routing: a [`Route`] without its tables. Unless its name says otherwise, scores are sqrt-softplus
/// and weights are normalised.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Routing {
    Hash,
    Bias,
    BiasForImages,
    TopK,
    UnnormalisedHash,
    UnnormalisedBias,
    UnnormalisedBiasForImages,
    UnnormalisedTopK,
    /// Plain top-k on a softmax, not normalised.
    Softmax,
    NormalisedSoftmax,
}

impl Routing {
    fn of(op: &Route) -> Self {
        match (op.scoring, op.selection, op.normalise) {
            (Scoring::Softmax, _, false) => Self::Softmax,
            (Scoring::Softmax, _, true) => Self::NormalisedSoftmax,
            (Scoring::SqrtSoftplus, Selection::Hashed(_), true) => Self::Hash,
            (Scoring::SqrtSoftplus, Selection::Hashed(_), false) => Self::UnnormalisedHash,
            (Scoring::SqrtSoftplus, Selection::Biased(_), true) => Self::Bias,
            (Scoring::SqrtSoftplus, Selection::Biased(_), false) => Self::UnnormalisedBias,
            (Scoring::SqrtSoftplus, Selection::BiasedApart(_), true) => Self::BiasForImages,
            (Scoring::SqrtSoftplus, Selection::BiasedApart(_), false) => Self::UnnormalisedBiasForImages,
            (Scoring::SqrtSoftplus, Selection::TopK, true) => Self::TopK,
            (Scoring::SqrtSoftplus, Selection::TopK, false) => Self::UnnormalisedTopK,
        }
    }

    /// An op of this kind, with seeded logits and tables.
    fn build(self, s: &mut Setup, experts: usize, k: usize) -> Route {
        let logits = s.value(experts, 4.0);
        let selection = match self {
            Self::Hash | Self::UnnormalisedHash => Selection::Hashed(experts::hash_table(s, experts, k)),
            Self::Bias | Self::UnnormalisedBias => Selection::Biased(s.constant(experts, -0.5..0.5)),
            Self::BiasForImages | Self::UnnormalisedBiasForImages => {
                Selection::BiasedApart([(); 2].map(|()| s.constant(experts, -0.5..0.5)))
            }
            Self::TopK | Self::UnnormalisedTopK | Self::Softmax | Self::NormalisedSoftmax => Selection::TopK,
        };
        let scoring = match self {
            Self::Softmax | Self::NormalisedSoftmax => Scoring::Softmax,
            _ => Scoring::SqrtSoftplus,
        };
        let normalise = matches!(
            self,
            Self::Hash | Self::Bias | Self::BiasForImages | Self::TopK | Self::NormalisedSoftmax
        );
        Route { scoring, normalise, ..experts::route(logits, selection, k) }
    }
}

fn format_named(name: &str) -> Format {
    Format::weights().find(|format| format.to_string() == name).expect("a workload has known formats")
}

impl Weights {
    fn bytes(&self) -> usize {
        minke_formats::Tensor::plane_bytes("", format_named(&self.0), &[self.1, self.2])
            .map_or(0, |planes| planes.iter().sum::<u64>() as usize)
    }

    fn add(&self, s: &mut Setup, count: usize) -> Matrix {
        s.matrices(count, format_named(&self.0), self.1, self.2)
    }
}

impl Shape {
    /// `None` for an op that is not timed, or whose weights are in a format that cases cannot generate.
    pub fn of(op: &Op, resources: &Resources) -> Option<Self> {
        let weights = |matrix: Matrix, stacked: usize| {
            let format = Some(resources.tensors(matrix)[0].format())
                .filter(|&format| Format::weights().any(|known| known == format))?;
            Some(Weights(format.to_string(), (stacked * matrix.rows).min(MAX_ROWS), matrix.cols))
        };
        Some(match op {
            Op::Embed(op) => Self::Embed(weights(Matrix { rows: VOCABULARY, ..op.table }, 1)?),
            Op::Project(op) => Self::Project(
                op.matrices.iter().map(|&matrix| weights(matrix, matrix.count)).collect::<Option<_>>()?,
            ),
            Op::SwiGlu(op) => Self::SwiGlu([weights(op.gate, 1)?, weights(op.up, 1)?]),
            Op::Experts(op) => {
                let mlp_weights =
                    |mlp: Mlp| Some([weights(mlp.gate, 1)?, weights(mlp.up, 1)?, weights(mlp.down, 1)?]);
                let matrices = mlp_weights(op.routed)?;
                let shared = match op.shared {
                    Some(shared) => mlp_weights(shared)?.into(),
                    None => Vec::new(),
                };
                Self::Experts { matrices, shared, experts: op.routed.gate.count, k: op.choices.width }
            }
            Op::SparseAttention(op) if op.query_weight.is_some() || op.paged_window.is_some() => {
                Self::GroupedAttention {
                    heads: op.heads(),
                    dim: op.head_dim,
                    kv_heads: op.kv_heads,
                    normed: op.query_weight.is_some(),
                    paged_window: op.paged_window,
                }
            }
            Op::SparseAttention(op) => Self::SparseAttention {
                heads: op.heads(),
                dim: op.head_dim,
                kv_heads: op.kv_heads,
                span: op.window.and_then(|window| window.span()),
                ratio: op.entries.map(|entries| entries.ratio()),
                k: op.chosen.map(|chosen| chosen.width),
                appended: op.appended.map(|_| op.rope.dims),
            },
            Op::IndexScores(op) => Self::IndexScores { heads: op.weights.width, dim: op.keys.width },
            Op::TopK(op) => Self::TopK { k: op.k },
            Op::Compress(op) => {
                Self::Compress { ratio: op.entries.ratio(), blocks: op.blocks(), dim: op.entries.width }
            }
            Op::Store(op) => Self::Store { dim: op.norm.map_or(op.head_dim, |norm| norm.weight.len) },
            Op::FoldStreams(op) => {
                let dim = op.norm.weight.len;
                Self::FoldStreams {
                    streams: op.streams.width / dim,
                    dim,
                    format: weights(op.projection, 1)?.0,
                    k: op.previous.map(|previous| previous.choices()),
                    rounds: op.sinkhorn.map(|sinkhorn| sinkhorn.rounds),
                }
            }
            Op::UnfoldStreams(op) => {
                let dim = op.width();
                Self::UnfoldStreams { streams: op.streams.width / dim, dim, k: op.previous.choices() }
            }
            Op::Route(op) => Self::Route { experts: op.logits.width, k: op.k, by: Routing::of(op) },
            Op::Norm(op) => Self::Norm { dim: op.x.width },
            Op::Gather(_)
            | Op::Add(_)
            | Op::Bias(_)
            | Op::Scale(_)
            | Op::ArgMax(_)
            | Op::Shortlist(_)
            | Op::SumStreams(_)
            | Op::Join(_)
            | Op::Recall(_)
            | Op::Engram(_) => {
                return None;
            }
        })
    }

    /// The shape of the further pipeline that a run of ops may get from its first. `None` stands for an op without a shape.
    pub fn specialised(shapes: &[Option<Self>]) -> Option<Self> {
        match shapes {
            [
                Some(fold @ Self::FoldStreams { rounds: Some(_), .. }),
                Some(Self::Project(matrices)),
                Some(Self::Route { k, by, .. }),
                ..,
            ] => {
                let [router] = &matrices[..] else { return None };
                Some(Self::FoldAndRoute {
                    fold: Box::new(fold.clone()),
                    router: router.clone(),
                    k: *k,
                    by: *by,
                })
            }
            [Some(Self::Store { dim }), later @ ..] => {
                let compressors = Vec::from_iter(later.iter().map_while(|shape| match *shape {
                    Some(Self::Compress { ratio, blocks, dim }) => Some([ratio, blocks, dim]),
                    _ => None,
                }));
                // The cases have 16 or 24 RoPE dimensions, which a head must hold.
                let has_room =
                    compressors.iter().map(|[.., width]| width).chain([dim]).all(|&width| width >= 24);
                (!compressors.is_empty() && has_room)
                    .then_some(Self::StoreAndCompress { dim: *dim, compressors })
            }
            &[Some(Self::IndexScores { heads, dim }), ..] => Some(Self::PrefillIndexScores { heads, dim }),
            _ => None,
        }
    }

    pub fn projection(format: Format) -> Self {
        Self::Project(vec![Weights(format.to_string(), 4096, 4096)])
    }

    pub fn experts(format: Format) -> Self {
        let matrices = [(2048, 4096), (2048, 4096), (4096, 2048)]
            .map(|(rows, cols)| Weights(format.to_string(), rows, cols));
        Self::Experts { shared: matrices.to_vec(), matrices, experts: 2, k: 2 }
    }

    /// The format of each of its matrices.
    pub fn formats(&self) -> Vec<&str> {
        let matrices = match self {
            Self::Embed(table) => vec![table],
            Self::Project(matrices) => matrices.iter().collect(),
            Self::SwiGlu(matrices) => matrices.iter().collect(),
            Self::Experts { matrices, shared, .. } => matrices.iter().chain(shared).collect(),
            Self::FoldStreams { format, .. } => return vec![format],
            _ => Vec::new(),
        };
        matrices.into_iter().map(|matrix| matrix.0.as_str()).collect()
    }

    /// This shape with matrices as small as they can be while they still get the same pipelines.
    pub fn shrunk(&self) -> Self {
        // The alignment of weight rows depends on the number of columns modulo 512, so each size keeps that remainder.
        let shrink = |size: usize, to: usize| size.min(to + size % 512);
        // The mat-vec's workgroup depends on whether there are more than 512 rows, and at least 4,096 columns.
        let dense = |Weights(format, rows, cols): &Weights| {
            Weights(format.clone(), shrink(*rows, 768), shrink(*cols, if *cols < 4096 { 512 } else { 4096 }))
        };
        let expert = |Weights(format, rows, cols): &Weights| {
            Weights(format.clone(), shrink(*rows, 512), shrink(*cols, 512))
        };
        match self {
            Self::Project(matrices) => Self::Project(matrices.iter().map(dense).collect()),
            Self::SwiGlu(matrices) => Self::SwiGlu(matrices.each_ref().map(dense)),
            &Self::Experts { ref matrices, ref shared, experts, k } => Self::Experts {
                matrices: matrices.each_ref().map(expert),
                shared: shared.iter().map(expert).collect(),
                experts,
                k,
            },
            other => other.clone(),
        }
    }

    /// Adds the op to a case, with seeded inputs and at most `max_experts` routed experts.
    pub fn build(&self, s: &mut Setup, max_experts: usize) {
        // The cases have 16 or 24 RoPE dimensions, which a head must hold.
        let head = |dim: usize| dim.max(24);
        match *self {
            Self::Embed(ref table) => {
                let op = Embed { table: table.add(s, 1), copies: 1 };
                s.check_each(op, CLOSE);
            }
            Self::Project(ref matrices) => {
                let op = Project {
                    x: s.value(matrices[0].2, 1.0),
                    matrices: matrices.iter().map(|matrix| matrix.add(s, 1)).collect(),
                    groups: 1,
                };
                s.check_each(op, CLOSE);
            }
            Self::SwiGlu([ref gate, ref up]) => {
                let op =
                    SwiGlu { x: s.value(gate.2, 1.0), gate: gate.add(s, 1), up: up.add(s, 1), limit: 10.0 };
                s.check_each(op, CLOSE);
            }
            Self::Experts { ref matrices, ref shared, experts, k } => {
                let count = experts.min(max_experts);
                let mut mlp = |matrices: &[Weights; 3], count| {
                    let [gate, up, down] = matrices.each_ref().map(|matrix| matrix.add(s, count));
                    Mlp { gate, up, down, limit: 10.0 }
                };
                let routed = mlp(matrices, count);
                let shared = shared.first_chunk().map(|shared| mlp(shared, 1));
                let op = Experts::new(s.value(routed.gate.cols, 1.0), s.ids(k, |_| count), routed, shared);
                s.check_each(op, CLOSE);
            }
            Self::SparseAttention { heads, dim, appended: Some(rope_dims), .. } => {
                attention::appended(s, heads, dim, rope_dims)
            }
            Self::SparseAttention { heads, dim, kv_heads, span, ratio, k, .. } => {
                let dim = head(dim);
                let windowed = attention::attention(s, heads, dim, span.unwrap_or(1));
                let entries =
                    ratio.map(|ratio| s.paged(if span.is_some() { dim } else { 2 * kv_heads * dim }, ratio));
                let op = match span {
                    Some(_) => SparseAttention {
                        entries,
                        chosen: k.zip(ratio).map(|(k, ratio)| s.ids(k, |row| row.visible / ratio)),
                        ..windowed
                    },
                    None => SparseAttention {
                        entries,
                        kv_heads,
                        window: None,
                        keys_are_values: false,
                        query_norm: None,
                        sinks: None,
                        ..windowed
                    },
                };
                s.check_each(op, CLOSE);
            }
            Self::GroupedAttention { heads, dim, kv_heads, normed, paged_window } => {
                attention::grouped(s, [heads, kv_heads, dim], normed, paged_window)
            }
            Self::IndexScores { heads, dim } | Self::PrefillIndexScores { heads, dim } => {
                indexer::index_scores(s, heads, head(dim), 0, DEPTH / 4)
            }
            Self::TopK { k } => {
                indexer::top_k(s, Among::Entries, k, &[DEPTH / 4], |rng| rng.uniform(-3.0..3.0))
            }
            Self::Compress { ratio, blocks, dim } => attention::compress(s, ratio, blocks, head(dim)),
            Self::Store { dim } => attention::store(s, head(dim)),
            Self::FoldStreams { streams, dim, ref format, k, rounds } => {
                let op = streams::fold(s, [streams, dim], format_named(format), k, rounds);
                s.check_each(op, CLOSE);
            }
            Self::UnfoldStreams { streams, dim, k } => {
                let previous = streams::sublayer(s, [streams, dim], k);
                let op = UnfoldStreams { streams: s.value(streams * dim, 1.0), previous };
                s.check_each(op, CLOSE);
            }
            Self::Route { experts, k, by } => {
                let op = by.build(s, experts, k);
                experts::check_route(s, op);
            }
            Self::Norm { dim } => {
                let op = Norm { x: s.value(dim, 0.5), norm: s.norm(dim) };
                s.check_each(op, CLOSE);
            }
            Self::FoldAndRoute { ref fold, ref router, k, by } => {
                let Self::FoldStreams { streams, dim, ref format, k: parts, rounds } = **fold else {
                    unreachable!("a router is fused only with a fold")
                };
                let fold = streams::fold(s, [streams, dim], format_named(format), parts, rounds);
                let [x, ..] = s.check(fold, [CLOSE; 3]);
                let project = Project { x, matrices: vec![router.add(s, 1)], groups: 1 };
                let [logits] = s.check(project, [CLOSE]);
                let op = Route { logits, ..by.build(s, router.1, k) };
                experts::check_route(s, op);
            }
            Self::StoreAndCompress { dim, ref compressors } => {
                attention::store_and_compress(s, dim, compressors)
            }
        }
    }

    /// Estimates the bytes that one run reads, and its FLOPs.
    pub fn cost(&self, Size { rows, max_experts, .. }: Size) -> (usize, usize) {
        let sum = |all: &[Weights]| {
            all.iter().fold((0, 0), |(bytes, flops), matrix| {
                (bytes + matrix.bytes(), flops + 2 * matrix.1 * matrix.2)
            })
        };
        let (bytes, flops) = match *self {
            Self::Embed(ref table) => (table.bytes() / table.1, 0),
            Self::Project(ref matrices) => sum(matrices),
            Self::SwiGlu(ref matrices) => sum(matrices),
            Self::Experts { ref matrices, ref shared, experts, k } => {
                let (bytes, flops) = sum(matrices);
                let (shared_bytes, shared_flops) = sum(shared);
                (bytes * (k * rows).min(experts.min(max_experts)) + shared_bytes, flops * k + shared_flops)
            }
            Self::SparseAttention { heads, dim, kv_heads, span, ratio, k, appended } => {
                let keys =
                    span.unwrap_or(0) + ratio.map_or(0, |ratio| k.unwrap_or(usize::MAX).min(DEPTH / ratio));
                let row = if span.or(appended).is_some() {
                    dim + appended.unwrap_or(0)
                } else {
                    2 * kv_heads * dim
                };
                (2 * keys * row, 4 * keys * heads * dim)
            }
            Self::GroupedAttention { heads, dim, kv_heads, paged_window, .. } => {
                let keys = paged_window.map_or(DEPTH, |paged_window| paged_window.min(DEPTH));
                (4 * keys * kv_heads * dim, 4 * keys * heads * dim)
            }
            Self::IndexScores { heads, dim } | Self::PrefillIndexScores { heads, dim } => {
                (DEPTH / 2 * dim, DEPTH / 2 * heads * dim)
            }
            Self::TopK { .. } => (DEPTH, 0),
            Self::Compress { ratio, blocks, dim } => (8 * ratio * blocks * dim, 0),
            Self::FoldStreams { streams, dim, ref format, rounds, .. } => {
                sum(&[Weights(format.clone(), rounds.map_or(1, |_| 2 + streams) * streams, streams * dim)])
            }
            Self::UnfoldStreams { streams, dim, k } => {
                (4 * (streams + k + 1) * dim, 2 * (streams * streams + k) * dim)
            }
            Self::FoldAndRoute { ref router, .. } => sum(std::slice::from_ref(router)),
            Self::Store { dim }
            | Self::StoreAndCompress { dim, .. }
            | Self::Norm { dim }
            | Self::Route { experts: dim, .. } => (4 * dim, 0),
        };
        (bytes, flops * rows)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |all: &[Weights]| {
            let alike = all.chunk_by(|a, b| a.0 == b.0 && a.2 == b.2);
            Vec::from_iter(alike.map(|run| {
                format!("{} {}×{}", run[0].0, run.iter().map(|matrix| matrix.1).sum::<usize>(), run[0].2)
            }))
            .join(" + ")
        };
        match self {
            Self::Embed(table) => write!(f, "{}", list(std::slice::from_ref(table))),
            Self::Project(matrices) => write!(f, "{}", list(matrices)),
            Self::SwiGlu(matrices) => write!(f, "gated {}", list(matrices)),
            Self::Experts { matrices, shared, experts, k } => {
                let suffix = if shared.is_empty() { ", no shared expert" } else { "" };
                write!(f, "{k} of {experts}, {}{suffix}", list(matrices))
            }
            other => {
                let fields = format!("{other:?}").replace("Some(", "").replace([')', '}', ':', '"'], "");
                let stated = fields
                    .split_once("{ ")
                    .map_or("", |(_, fields)| fields.trim())
                    .split(", ")
                    .filter(|field| !field.ends_with("None"));
                f.write_str(&Vec::from_iter(stated).join(", "))
            }
        }
    }
}
