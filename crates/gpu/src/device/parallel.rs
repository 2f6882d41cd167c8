//! Spreading work over threads, where there are any.

/// Runs `work` for each index below `count`. `on_result` is called with each result on the calling thread, in the order of
/// finishing.
#[cfg(not(target_arch = "wasm32"))]
pub(super) fn for_each_on_all_cores<T: Send>(
    count: usize,
    work: impl Fn(usize) -> T + Sync,
    mut on_result: impl FnMut(T),
) {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::mpsc;
    use std::thread;

    /// Shader compilers recurse deeply on unrolled kernels. This is what a main thread has.
    const STACK_BYTES: usize = 8 << 20;
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < count);
    let (sender, results) = mpsc::channel();
    thread::scope(|scope| {
        for sender in vec![sender; cores.min(count)] {
            let work = &work;
            let run = move || {
                while let Some(index) = take() {
                    if sender.send(work(index)).is_err() {
                        break;
                    }
                }
            };
            // If no thread can be started, the calling one does the work below.
            let _ = thread::Builder::new()
                .name("compile".to_owned())
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, run);
        }
        for result in results {
            on_result(result);
        }
    });
    while let Some(index) = take() {
        on_result(work(index));
    }
}

/// A browser has one thread, and compiles in the background by itself.
#[cfg(target_arch = "wasm32")]
pub(super) fn for_each_on_all_cores<T>(
    count: usize,
    work: impl Fn(usize) -> T,
    mut on_result: impl FnMut(T),
) {
    for index in 0..count {
        on_result(work(index));
    }
}
