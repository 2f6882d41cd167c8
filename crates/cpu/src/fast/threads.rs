//! Sharing work among threads, where there are any.

#[cfg(feature = "threads")]
use rayon::prelude::*;

pub(crate) fn count() -> usize {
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

/// Runs `task` on each item, in parallel, and returns the results in order.
pub(super) fn parallel<I: Send, T: Send>(items: Vec<I>, task: impl Fn(I) -> T + Send + Sync) -> Vec<T> {
    #[cfg(feature = "threads")]
    if items.len() > 1 {
        return items.into_par_iter().with_max_len(1).map(task).collect();
    }
    items.into_iter().map(task).collect()
}
