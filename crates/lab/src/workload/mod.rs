//! A model's ops as data, from which cases of the same shapes and formats are made.

mod shape;

use std::fmt;

use minke_graph::{Class, DeviceKind, Graph, Resources};
use serde::{Deserialize, Serialize};

use self::shape::Shape;
use crate::Case;
use crate::cases::class_of;
use crate::setup::Setup;

/// Tokens before a step.
const DEPTH: usize = 4096;

/// An op that a model has, and how often.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    shape: Shape,
    /// In one forward pass.
    pub count: usize,
}

/// How large a case is made.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub class: Class,
    pub rows: usize,
    pub max_experts: usize,
    /// Of the op, each with weights of its own.
    pub copies: usize,
}

impl Workload {
    /// Those of a graph, the heaviest first. Ops that only copy or add are left out.
    pub fn all(graph: &Graph, resources: &Resources) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for shape in graph
            .stages
            .iter()
            .flat_map(|stage| stage.nodes())
            .filter_map(|node| Shape::of(&node.op, resources))
        {
            match all.iter_mut().find(|known| known.shape == shape) {
                Some(known) => known.count += 1,
                None => all.push(Self { shape, count: 1 }),
            }
        }
        let one = Size { class: Class::Output, rows: 1, max_experts: usize::MAX, copies: 1 };
        all.sort_by_key(|workload| std::cmp::Reverse(workload.count * workload.cost(one).0));
        all
    }

    /// The kind of op, which its [`Display`](fmt::Display) leaves out.
    pub fn op(&self) -> String {
        format!("{:?}", self.shape).chars().take_while(char::is_ascii_alphabetic).collect()
    }

    /// Whether it launches a kernel.
    pub fn launches(&self, kernel: &str) -> bool {
        let kernels = match self.shape {
            Shape::Project(_) | Shape::SwiGlu(_) => "matvec matmul",
            Shape::Experts { .. } => "experts_matvec experts_matmul",
            Shape::SparseAttention { .. } => "sparse_attention split_attention merge_attention",
            Shape::IndexScores { .. } => "index_scores",
            Shape::TopK { .. } => "top_k",
            Shape::Compress { .. } => "compress",
            Shape::Store { .. } => "store",
            Shape::FoldStreams { .. } => "mix_streams fold_streams",
            Shape::UnfoldStreams { .. } => "unfold_streams",
            Shape::Route { .. } => "route",
            Shape::Norm { .. } => "norm",
        };
        kernels.split(' ').any(|own| own == kernel)
    }

    /// A case that is small enough for the twin.
    pub fn checked(&self, kernel: &str) -> Case {
        let class = timed_class(kernel);
        self.case(Size { class, rows: if class == Class::Prompt { 3 } else { 1 }, max_experts: 3, copies: 1 })
    }

    /// For timing. The copies' weights are more than a cache holds, so that each is read from memory.
    pub(crate) fn timed_size(&self, class: Class, device: DeviceKind) -> Size {
        let (chunk, max_experts, bytes, most) = match device {
            DeviceKind::Software => (16, 12, 32 << 20, 8),
            DeviceKind::Cpu => (128, 48, 256 << 20, 32),
            _ => (512, usize::MAX, 512 << 20, 64),
        };
        let size =
            Size { class, rows: if class == Class::Prompt { chunk } else { 1 }, max_experts, copies: 1 };
        let is_dense = matches!(self.shape, Shape::Project(_) | Shape::SwiGlu(_));
        // Prompt rows read a weight many times anyway, and each run chooses other experts.
        let copies =
            if class == Class::Prompt || matches!(self.shape, Shape::Experts { .. }) { 1 } else { most };
        Size {
            copies: if is_dense { copies.min(usize::div_ceil(bytes, self.cost(size).0)) } else { copies },
            ..size
        }
    }

    pub(crate) fn case(&self, size: Size) -> Case {
        let shape = self.shape.clone();
        let build = move |s: &mut Setup| (0..size.copies).for_each(|_| shape.build(s, size.max_experts));
        Case::new(self.to_string(), build).on(&[(size.class, DEPTH - size.rows..DEPTH)]).with_half_cache()
    }

    /// The bytes that one copy must read, and its floating-point operations.
    pub(crate) fn cost(&self, size: Size) -> (usize, usize) {
        self.shape.cost(size)
    }
}

/// Of the rows on which a kernel is tried.
pub(crate) fn timed_class(kernel: &str) -> Class {
    class_of(kernel).unwrap_or(Class::Output)
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.shape, f)
    }
}
