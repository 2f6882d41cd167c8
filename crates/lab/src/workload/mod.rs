//! A model's ops as data, from which cases of the same shapes and formats are made.

mod shape;

use std::fmt;

use minke_formats::Format;
use minke_graph::ops::Op;
use minke_graph::{DeviceKind, Graph, Pairing, Phase, Resources, Storage};
use serde::{Deserialize, Serialize};

use self::shape::Shape;
use crate::Case;
use crate::cases::phase_of;
use crate::setup::Setup;

/// The context length, in tokens, at which a workload's step ends.
const DEPTH: usize = 4096;

/// One op of a model, reduced to its shapes and formats, and how often the model runs it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    shape: Shape,
    /// The dimensions and pairing of its RoPE, if it has one.
    rope: Option<(usize, Pairing)>,
    /// The quantized format of its KV cache under `CacheType::Packed`.
    packed: Storage,
    /// How often it occurs in one forward pass.
    pub count: usize,
}

/// How large a case is made.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub phase: Phase,
    pub rows: usize,
    pub max_experts: usize,
    /// How many copies of the op the case has, each with its own weights.
    pub copies: usize,
}

impl Workload {
    /// A graph's distinct workloads, those that read the most bytes in a decode step first. Ops without weights that only copy or
    /// add are left out.
    pub fn all(graph: &Graph, resources: &Resources) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for node in graph.stages.iter().flat_map(|stage| stage.nodes()) {
            let Some(shape) = Shape::of(&node.op, resources) else { continue };
            match all.iter_mut().find(|known| known.shape == shape) {
                Some(known) => known.count += 1,
                None => {
                    let (rope, packed) = rope_and_storage(&node.op);
                    all.push(Self { shape, rope, packed, count: 1 });
                }
            }
        }
        let one = Size { phase: Phase::Decode, rows: 1, max_experts: usize::MAX, copies: 1 };
        all.sort_by_key(|workload| std::cmp::Reverse(workload.count * workload.cost(one).0));
        all
    }

    /// [`all`](Self::all), and those that only the first-run check needs: fused ops, and pipelines of the other phase.
    pub fn all_to_check(graph: &Graph, resources: &Resources) -> Vec<Self> {
        let mut all = Self::all(graph, resources);
        let nodes = Vec::from_iter(graph.stages.iter().flat_map(|stage| stage.nodes()));
        let shapes = Vec::from_iter(nodes.iter().map(|node| Shape::of(&node.op, resources)));
        for (index, node) in nodes.iter().enumerate() {
            let Some(shape) = Shape::specialised(&shapes[index..]) else { continue };
            if all.iter().all(|known| known.shape != shape) {
                let (rope, packed) = rope_and_storage(&node.op);
                all.push(Self { shape, rope, packed, count: 1 });
            }
        }
        all
    }

    /// A projection by one matrix of 4,096 by 4,096 in this format.
    pub fn projection(format: Format) -> Self {
        Self { shape: Shape::projection(format), rope: None, packed: Storage::F16, count: 1 }
    }

    /// Routed experts and a shared one of V4-Flash's sizes, all in this format.
    pub fn experts(format: Format) -> Self {
        Self { shape: Shape::experts(format), ..Self::projection(format) }
    }

    /// The workload with the smallest matrices that still compile to the same pipelines.
    pub(crate) fn shrunk(&self) -> Self {
        Self { shape: self.shape.shrunk(), count: 1, ..self.clone() }
    }

    pub(crate) fn packed_storage(&self) -> Storage {
        self.packed
    }

    /// The format of each of its matrices.
    pub(crate) fn formats(&self) -> Vec<&str> {
        self.shape.formats()
    }

    /// The kind of op, which its [`Display`](fmt::Display) leaves out.
    pub fn op(&self) -> String {
        match self.shape {
            Shape::GroupedAttention { .. } => "SparseAttention".to_owned(),
            _ => format!("{:?}", self.shape).chars().take_while(char::is_ascii_alphabetic).collect(),
        }
    }

    /// Whether the op can launch `kernel`, in either phase.
    pub fn launches(&self, kernel: &str) -> bool {
        let kernels = match self.shape {
            Shape::Embed(_) => "embed",
            Shape::Project(_) | Shape::SwiGlu(_) => "matvec matmul",
            Shape::Experts { .. } => "experts_matvec experts_matmul",
            Shape::SparseAttention { .. } | Shape::GroupedAttention { .. } => {
                "sparse_attention split_attention merge_attention"
            }
            Shape::IndexScores { .. } | Shape::PrefillIndexScores { .. } => "index_scores",
            Shape::TopK { .. } => "top_k",
            Shape::Compress { .. } => "compress",
            Shape::Store { .. } | Shape::StoreAndCompress { .. } => "store",
            Shape::FoldStreams { .. } | Shape::FoldAndRoute { .. } => "mix_streams fold_streams",
            Shape::UnfoldStreams { .. } => "unfold_streams",
            Shape::Route { .. } => "route",
            Shape::Norm { .. } => "norm",
        };
        kernels.split(' ').any(|launched| launched == kernel)
    }

    /// A case with few enough rows for the slow reference implementation.
    pub fn checked(&self, kernel: &str) -> Case {
        self.with_rows(kernel, if timed_phase(kernel) == Phase::Prefill { 3 } else { 1 })
    }

    /// A case of `rows` decode rows, or prefill rows if `kernel` is a prefill kernel.
    pub fn with_rows(&self, kernel: &str, rows: usize) -> Case {
        // The number of experts specialises only the kernel that sorts by them.
        let max_experts = if kernel == "experts_group" { usize::MAX } else { 3 };
        let is_prefill = matches!(self.shape, Shape::PrefillIndexScores { .. });
        let phase = if is_prefill { Phase::Prefill } else { timed_phase(kernel) };
        self.case(Size { phase, rows, max_experts, copies: 1 })
    }

    /// The size for timing. The copies' weights together exceed the hardware's caches, so that each is read from memory.
    pub(crate) fn timed_size(&self, phase: Phase, device: DeviceKind) -> Size {
        let TimingLimits { prefill_rows, max_experts, weight_bytes, max_copies } = TimingLimits::on(device);
        let rows = if phase == Phase::Prefill { prefill_rows } else { 1 };
        let size = Size { phase, rows, max_experts, copies: 1 };
        let copies = match self.shape {
            // Prefill reads each weight many times anyway.
            _ if phase == Phase::Prefill => 1,
            // Each run routes to other experts.
            Shape::Experts { .. } => 1,
            Shape::Project(_) | Shape::SwiGlu(_) => max_copies.min(weight_bytes.div_ceil(self.cost(size).0)),
            _ => max_copies,
        };
        Size { copies, ..size }
    }

    pub(crate) fn case(&self, size: Size) -> Case {
        let Self { shape, rope, .. } = self.clone();
        let build = move |s: &mut Setup| {
            s.model_rope = rope;
            for _ in 0..size.copies {
                shape.build(s, size.max_experts);
            }
        };
        Case::new(self.to_string(), build).on(&[(size.phase, DEPTH - size.rows..DEPTH)]).with_half_cache()
    }

    /// The bytes that one copy must read, and its floating-point operations.
    pub(crate) fn cost(&self, size: Size) -> (usize, usize) {
        self.shape.cost(size)
    }
}

/// How large timed cases get on one kind of device.
struct TimingLimits {
    prefill_rows: usize,
    max_experts: usize,
    /// What the copies of a dense matrix add up to.
    weight_bytes: usize,
    max_copies: usize,
}

impl TimingLimits {
    fn on(device: DeviceKind) -> Self {
        match device {
            DeviceKind::Software => {
                Self { prefill_rows: 16, max_experts: 12, weight_bytes: 32 << 20, max_copies: 8 }
            }
            DeviceKind::Cpu => {
                Self { prefill_rows: 128, max_experts: 48, weight_bytes: 256 << 20, max_copies: 32 }
            }
            _ => Self { prefill_rows: 512, max_experts: usize::MAX, weight_bytes: 512 << 20, max_copies: 64 },
        }
    }
}

/// The fields `rope` and `packed` of an op's [`Workload`].
fn rope_and_storage(op: &Op) -> (Option<(usize, Pairing)>, Storage) {
    let (rope, cache) = match op {
        Op::SparseAttention(op) => (Some(op.rope), op.window.or(op.entries)),
        // With packed keys the queries are rounded to FP4 too, and one that falls on a tie would look like a fault.
        Op::IndexScores(op) => (Some(op.rope), None),
        Op::Compress(op) => (Some(op.rope), Some(op.entries)),
        Op::Store(op) => (op.rope, Some(op.cache)),
        _ => (None, None),
    };
    let cache = cache.filter(|cache| cache.smallest.suits(cache.width));
    (rope.map(|rope| (rope.dims, rope.pairing)), cache.map_or(Storage::F16, |cache| cache.smallest))
}

/// The phase in which a kernel is checked and timed on workloads: decode, unless it is a prefill kernel.
pub(crate) fn timed_phase(kernel: &str) -> Phase {
    phase_of(kernel).unwrap_or(Phase::Decode)
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.shape, f)
    }
}
