//! Threaded SIMD paths for the ops that take the time. The others run as their twins.

mod attention;
mod linear;
mod simd;

use minke_graph::ops::Op;
#[cfg(feature = "threads")]
use rayon::prelude::*;

pub(crate) use self::simd::vectors;
use crate::caches::Caches;
use crate::frame::{Frame, Output};
use crate::twin;

pub(crate) fn run(op: &Op, frame: &Frame, caches: &mut Caches, out: &mut Output) {
    match op {
        Op::Project(op) => linear::project(op, frame, out),
        Op::SwiGlu(op) => linear::swiglu(op, frame, out),
        Op::Experts(op) => linear::experts(op, frame, out),
        Op::IndexScores(op) => attention::index_scores(op, frame, caches, out),
        Op::SparseAttention(op) => attention::sparse_attention(op, frame, caches, out),
        _ => twin::run(op, frame, caches, out),
    }
}

pub(crate) fn threads() -> usize {
    cfg_select! {
        feature = "threads" => rayon::current_num_threads(),
        _ => 1,
    }
}

/// Runs a whole step on a worker, so that each parallel op is not a hand-over between threads.
pub(crate) fn in_pool<T: Send>(step: impl FnOnce() -> T + Send) -> T {
    cfg_select! {
        feature = "threads" => rayon::scope(|_| step()),
        _ => step(),
    }
}

/// `task` of each number below `count`, in order.
fn parallel<T: Send>(count: usize, task: impl Fn(usize) -> T + Send + Sync) -> Vec<T> {
    cfg_select! {
        feature = "threads" => (0..count).into_par_iter().map(task).collect(),
        _ => (0..count).map(task).collect(),
    }
}
