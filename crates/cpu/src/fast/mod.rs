//! Threaded SIMD paths for the ops that take the time. The others run their reference implementations.

mod attention;
mod floats;
mod linear;
mod product;
mod simd;
pub(crate) mod threads;

use minke_graph::Precision;
use minke_graph::ops::Op;

pub use self::simd::Vectors;
use crate::caches::Caches;
use crate::frame::{Frame, Output};
use crate::reference;

#[derive(Clone, Copy)]
pub(crate) struct Fast<'a> {
    frame: &'a Frame<'a>,
    vectors: Vectors,
    /// Whether the inputs of quantized matrices are rounded to 8-bit integers.
    rounds: bool,
}

impl<'a> Fast<'a> {
    pub fn new(frame: &'a Frame, vectors: Vectors, precision: Precision) -> Self {
        Self { frame, vectors, rounds: precision == Precision::Int8 }
    }

    pub fn run(&self, op: &Op, caches: &mut Caches, out: &mut Output) {
        match op {
            Op::Project(op) => self.project(op, out),
            Op::SwiGlu(op) => self.swiglu(op, out),
            Op::Experts(op) => self.experts(op, &self.frame.experts(op), out),
            Op::FoldStreams(op) => self.fold_streams(op, out),
            Op::IndexScores(op) => self.index_scores(op, caches, out),
            Op::SparseAttention(op) => self.sparse_attention(op, caches, out),
            Op::Add(op) => self.by_rows(reference::linear::add, op, out),
            Op::Norm(op) => self.by_rows(reference::linear::norm, op, out),
            Op::ArgMax(op) => self.by_rows(reference::linear::arg_max, op, out),
            Op::Route(op) => self.by_rows(reference::experts::route, op, out),
            Op::TopK(op) => self.by_rows(reference::indexer::top_k, op, out),
            Op::Engram(op) => self.by_rows(reference::streams::engram, op, out),
            op => reference::run(op, self.frame, caches, out),
        }
    }

    /// Runs a reference implementation on all threads, each with some of the rows.
    fn by_rows<T: Sync>(&self, run: fn(&T, &Frame, &mut Output), op: &T, out: &mut Output) {
        let rows = out.rows().len().div_ceil(2 * threads::count()).max(1);
        threads::parallel(out.split(rows), |mut piece| run(op, self.frame, &mut piece));
    }
}
