//! `mpirun` ends the job when a process dies, but MPI waits for ever for one that has stopped or whose cable is out.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(100);

/// Counts the ticks since each peer's last message. Unlike a clock, ticks stop while this machine sleeps.
pub(crate) struct Watchdog(Arc<[AtomicU64]>);

impl Watchdog {
    /// Watches the ranks in `peers` until it is dropped, on a thread that never calls MPI and so is never stuck in it.
    pub fn start(peers: Vec<usize>, timeout: Duration, on_timeout: fn(usize, Duration) -> !) -> Self {
        let silences: Arc<[_]> = peers.iter().map(|_| AtomicU64::new(0)).collect();
        let watched = Arc::downgrade(&silences);
        std::thread::spawn(move || {
            while let Some(silences) = watched.upgrade() {
                let longest =
                    silences.iter().map(|ticks| ticks.fetch_add(1, Ordering::Relaxed)).zip(&peers).max();
                if let Some((_, &rank)) = longest.filter(|&(ticks, _)| TICK * ticks as u32 > timeout) {
                    on_timeout(rank, timeout);
                }
                std::thread::sleep(TICK);
            }
        });
        Self(silences)
    }

    /// Notes that a peer is alive. `peer` is an index into `peers`, not a rank.
    pub fn reset(&self, peer: usize) {
        self.0[peer].store(0, Ordering::Relaxed);
    }
}
