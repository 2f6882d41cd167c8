//! The ops, each the size of a concept in the papers, with its shape rule.
//!
//! Shapes are written without the leading rows. A broken shape rule is a bug in a model and panics: loaders
//! check a file's dimensions first, against the limits here too.

mod attention;
mod experts;
mod indexer;
mod linear;
mod shortlist;
mod streams;

pub use attention::{Appended, Compress, Recall, SparseAttention, Store};
pub use experts::{Experts, Fetch, Mlp, Route, Scoring, Selection};
pub use indexer::{Among, Candidates, IndexScores, TopK};
pub use linear::{Add, ArgMax, Bias, Embed, Gather, Norm, Project, RmsNorm, Scale, SwiGlu};
pub use shortlist::{Listed, Ranking, Shortlist};
pub use streams::{Engram, FoldStreams, Join, Sinkhorn, Sublayer, SumStreams, UnfoldStreams, Weighing};

use serde::{Deserialize, Serialize};

use crate::{Bucket, Cache, Constant, Matrix, Value};

/// The widest head or cache entry, not counting MLA's [`Appended`] RoPE dimensions.
pub const MAX_HEAD_DIM: usize = 512;
/// The most experts in a layer.
pub const MAX_EXPERTS: usize = 1024;
/// The most residual streams.
pub const MAX_STREAMS: usize = 8;

/// Something that an op reads, or in the case of a cache, may write.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names are the types")]
pub enum Operand {
    Value(Value),
    Matrix(Matrix),
    Constant(Constant),
    Cache(Cache),
}

/// What the graph needs to know of an op.
pub trait Signature {
    /// The shape rule: checks the operands against each other and gives the width of each result.
    fn widths(&self) -> Vec<usize>;

    /// Every value, weight and cache that the op refers to.
    fn operands(&self) -> Vec<Operand>;

    /// 32-bit words of scratch memory that a backend needs only while the op runs.
    fn scratch(&self, _bucket: &Bucket) -> usize {
        0
    }

    /// Multiply-adds for one row, where they matter to the length of a submission.
    fn work(&self, _bucket: &Bucket) -> usize {
        0
    }
}

/// Lists operands; each argument is one, an `Option` of one, or a list.
macro_rules! operands {
    ($($kind:ident: $($items:expr),+;)+) => {
        std::iter::empty()$($(.chain($items.into_iter().map($crate::ops::Operand::$kind)))+)+.collect()
    };
}
use operands;

macro_rules! ops {
    ($($op:ident),*) => {
        /// Any op. Its name also finds its reference implementation, its kernels and its test cases.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[allow(missing_docs, reason = "see the structs")]
        pub enum Op {
            $($op($op)),*
        }

        impl Op {
            /// The name of every op.
            pub const NAMES: &[&str] = &[$(stringify!($op)),*];

            /// The name of its struct.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$op(_) => stringify!($op)),*
                }
            }

            /// Its shape rule and operands.
            pub fn signature(&self) -> &dyn Signature {
                match self {
                    $(Self::$op(op) => op),*
                }
            }
        }

        $(impl From<$op> for Op {
            fn from(op: $op) -> Self {
                Self::$op(op)
            }
        })*
    };
}

ops!(
    Embed,
    Gather,
    Add,
    Bias,
    Scale,
    Norm,
    Project,
    SwiGlu,
    ArgMax,
    Shortlist,
    FoldStreams,
    UnfoldStreams,
    SumStreams,
    Join,
    Engram,
    Store,
    Recall,
    Compress,
    IndexScores,
    TopK,
    SparseAttention,
    Route,
    Experts
);

impl Op {
    /// The matrices that it multiplies every row by.
    pub fn dense_matrices(&self) -> Vec<Matrix> {
        match self {
            Self::Project(op) => op.matrices.clone(),
            Self::SwiGlu(op) => vec![op.gate, op.up],
            Self::FoldStreams(op) => vec![op.projection],
            Self::Experts(op) => op.shared.iter().flat_map(Mlp::matrices).collect(),
            _ => Vec::new(),
        }
    }

    /// The cache that it adds entries or positions to.
    pub fn appends_to(&self) -> Option<Cache> {
        match self {
            Self::Store(op) => Some(op.cache),
            Self::Compress(op) => Some(op.entries),
            _ => None,
        }
    }

    /// The values that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = Value> + use<> {
        self.signature().operands().into_iter().filter_map(|operand| match operand {
            Operand::Value(value) => Some(value),
            _ => None,
        })
    }
}
