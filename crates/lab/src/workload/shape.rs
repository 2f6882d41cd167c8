//! What of an op decides its speed, read from a model's graph and built again on seeded inputs.

use std::fmt;

use minke_formats::Format;
use minke_graph::ops::{
    Among, Embed, Experts, Mlp, Norm, Op, Project, Selection, SparseAttention, SwiGlu, UnfoldStreams,
};
use minke_graph::{Matrix, Resources};
use serde::{Deserialize, Serialize};

use super::{DEPTH, Size};
use crate::cases::{CLOSE, attention, choice, experts, streams};
use crate::setup::{Setup, VOCABULARY};

/// Of a matrix. Only a vocabulary is longer, and more rows show nothing new.
const MAX_ROWS: usize = 32_768;

/// A format's name, rows and columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Weights(String, usize, usize);

/// Each has the name of its op.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Shape {
    Embed(Weights),
    Project(Vec<Weights>),
    SwiGlu([Weights; 2]),
    Experts {
        matrices: [Weights; 3],
        shared: [Weights; 3],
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
}

/// A [`Selection`] without its tables.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Routing {
    Hash,
    Bias,
    BiasForImages,
    Softmax,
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
    pub fn of(op: &Op, resources: &Resources) -> Option<Self> {
        let weights = |matrix: Matrix, stacked: usize| {
            let format = Some(resources.tensors(matrix)[0].format())
                .filter(|&own| Format::weights().any(|format| format == own))?;
            Some(Weights(format.to_string(), (stacked * matrix.rows).min(MAX_ROWS), matrix.cols))
        };
        Some(match op {
            Op::Embed(op) => Self::Embed(weights(Matrix { rows: VOCABULARY, ..op.table }, 1)?),
            Op::Project(op) => Self::Project(
                op.matrices.iter().map(|&matrix| weights(matrix, matrix.count)).collect::<Option<_>>()?,
            ),
            Op::SwiGlu(op) => Self::SwiGlu([weights(op.gate, 1)?, weights(op.up, 1)?]),
            Op::Experts(op) => {
                let of = |mlp: Mlp| Some([weights(mlp.gate, 1)?, weights(mlp.up, 1)?, weights(mlp.down, 1)?]);
                let (matrices, shared) = (of(op.routed)?, of(op.shared?)?);
                Self::Experts { matrices, shared, experts: op.routed.gate.count, k: op.choices.width }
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
                let dim = op.previous.width();
                Self::UnfoldStreams { streams: op.streams.width / dim, dim, k: op.previous.choices() }
            }
            Op::Route(op) => {
                let by = match op.selection {
                    Selection::Hashed(_) => Routing::Hash,
                    Selection::Biased(_) => Routing::Bias,
                    Selection::BiasedApart(_) => Routing::BiasForImages,
                    Selection::Softmax => Routing::Softmax,
                };
                Self::Route { experts: op.logits.width, k: op.k, by }
            }
            Op::Norm(op) => Self::Norm { dim: op.x.width },
            Op::Gather(_)
            | Op::Add(_)
            | Op::Bias(_)
            | Op::ArgMax(_)
            | Op::SumStreams(_)
            | Op::Join(_)
            | Op::Recall(_)
            | Op::Engram(_) => {
                return None;
            }
        })
    }

    pub fn projection(format: Format) -> Self {
        Self::Project(vec![Weights(format.to_string(), 4096, 4096)])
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

    /// With matrices as small as they can be while they get the same pipelines.
    pub fn shrunk(&self) -> Self {
        // A block has at most 256 values, so a size keeps its remainder.
        let shrink = |size: usize, to: usize| size.min(to + size % 256);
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
                shared: shared.each_ref().map(expert),
                experts,
                k,
            },
            other => other.clone(),
        }
    }

    pub fn build(&self, s: &mut Setup, max_experts: usize) {
        // The cases turn 16 or 24 values of a head.
        let head = |dim: usize| dim.max(24);
        match *self {
            Self::Embed(ref table) => {
                let op = Embed { table: table.add(s, 1), copies: 1 };
                s.check_each(op, CLOSE);
            }
            Self::Project(ref matrices) => {
                let op = Project {
                    x: s.value(matrices[0].2, 1.0),
                    matrices: matrices.iter().map(|own| own.add(s, 1)).collect(),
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
                let [routed, shared] = [(matrices, count), (shared, 1)].map(|(all, count)| {
                    let [gate, up, down] = all.each_ref().map(|own| own.add(s, count));
                    Mlp { gate, up, down, limit: 10.0 }
                });
                let op = Experts::new(s.value(routed.gate.cols, 1.0), s.ids(k, |_| count), routed, shared);
                s.check_each(op, CLOSE);
            }
            Self::SparseAttention { heads, dim, appended: Some(turned), .. } => {
                attention::appended(s, heads, dim, turned)
            }
            Self::SparseAttention { heads, dim, kv_heads, span, ratio, k, .. } => {
                let (dim, own) = (head(dim), attention::attention(s, heads, head(dim), span.unwrap_or(1)));
                let entries =
                    ratio.map(|ratio| s.paged(if span.is_some() { dim } else { 2 * kv_heads * dim }, ratio));
                let op = match span {
                    Some(_) => SparseAttention {
                        entries,
                        chosen: k.zip(ratio).map(|(k, ratio)| s.ids(k, |row| row.visible / ratio)),
                        ..own
                    },
                    None => SparseAttention {
                        entries,
                        kv_heads,
                        window: None,
                        keys_are_values: false,
                        query_norm: None,
                        sinks: None,
                        ..own
                    },
                };
                s.check_each(op, CLOSE);
            }
            Self::IndexScores { heads, dim } => choice::index_scores(s, heads, head(dim), 0, DEPTH / 4),
            Self::TopK { k } => {
                choice::top_k(s, Among::Entries, k, &[DEPTH / 4], |rng| rng.uniform(-3.0..3.0))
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
                let logits = s.value(experts, 4.0);
                let selection = match by {
                    Routing::Hash => Selection::Hashed(experts::hash_table(s, experts, k)),
                    Routing::Bias => Selection::Biased(s.constant(experts, -0.5..0.5)),
                    Routing::BiasForImages => {
                        Selection::BiasedApart([(); 2].map(|()| s.constant(experts, -0.5..0.5)))
                    }
                    Routing::Softmax => Selection::Softmax,
                };
                experts::route(s, logits, selection, k);
            }
            Self::Norm { dim } => {
                let op = Norm { x: s.value(dim, 0.5), norm: s.norm(dim) };
                s.check_each(op, CLOSE);
            }
        }
    }

    pub fn cost(&self, Size { rows, max_experts, .. }: Size) -> (usize, usize) {
        let sum = |all: &[Weights]| {
            all.iter().fold((0, 0), |(bytes, flops), own| (bytes + own.bytes(), flops + 2 * own.1 * own.2))
        };
        let (bytes, flops) = match *self {
            Self::Embed(ref table) => (table.bytes() / table.1, 0),
            Self::Project(ref matrices) => sum(matrices),
            Self::SwiGlu(ref matrices) => sum(matrices),
            Self::Experts { ref matrices, ref shared, experts, k } => {
                let ((bytes, flops), shared) = (sum(matrices), sum(shared));
                (bytes * (k * rows).min(experts.min(max_experts)) + shared.0, flops * k + shared.1)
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
            Self::IndexScores { heads, dim } => (DEPTH / 2 * dim, DEPTH / 2 * heads * dim),
            Self::TopK { .. } => (DEPTH, 0),
            Self::Compress { ratio, blocks, dim } => (8 * ratio * blocks * dim, 0),
            Self::FoldStreams { streams, dim, ref format, rounds, .. } => {
                sum(&[Weights(format.clone(), rounds.map_or(1, |_| 2 + streams) * streams, streams * dim)])
            }
            Self::UnfoldStreams { streams, dim, k } => {
                (4 * (streams + k + 1) * dim, 2 * (streams * streams + k) * dim)
            }
            Self::Store { dim } | Self::Norm { dim } | Self::Route { experts: dim, .. } => (4 * dim, 0),
        };
        (bytes, flops * rows)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |all: &[Weights]| {
            let alike = all.chunk_by(|a, b| a.0 == b.0 && a.2 == b.2);
            Vec::from_iter(alike.map(|run| {
                format!("{} {}×{}", run[0].0, run.iter().map(|own| own.1).sum::<usize>(), run[0].2)
            }))
            .join(" + ")
        };
        match self {
            Self::Embed(table) => write!(f, "{}", list(std::slice::from_ref(table))),
            Self::Project(matrices) => write!(f, "{}", list(matrices)),
            Self::SwiGlu(matrices) => write!(f, "gated {}", list(matrices)),
            Self::Experts { matrices, experts, k, .. } => write!(f, "{k} of {experts}, {}", list(matrices)),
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
