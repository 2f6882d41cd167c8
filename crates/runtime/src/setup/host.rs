//! What the system says of its memory, and keeping it awake.

use minke_engine::WakeLock;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// The system's memory, as far as this process may use it.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// Bytes in all.
    pub total: u64,
    /// Bytes that other processes leave. Cached files count as free.
    pub free: u64,
    /// Whether a container's limit sets the total.
    pub contained: bool,
}

impl Host {
    /// `None` on a system that does not tell.
    pub fn measure() -> Option<Self> {
        let (mut system, pid) = with_this_process()?;
        system.refresh_memory();
        let total = system.total_memory();
        // On macOS, what `sysinfo` calls available includes other programs' active pages.
        let free = if cfg!(target_os = "macos") {
            total.saturating_sub(system.used_memory())
        } else {
            system.available_memory()
        };
        let container = system
            .process(pid)
            .and_then(|process| process.cgroup_limits())
            .or_else(|| system.cgroup_limits());
        let host = match container.filter(|limits| limits.total_memory < total) {
            Some(limits) => Self {
                total: limits.total_memory,
                free: free.min(limits.total_memory.saturating_sub(limits.rss)),
                contained: true,
            },
            None => Self { total, free, contained: false },
        };
        (total > 0).then_some(host)
    }
}

/// This process's resident memory, on a system that tells.
pub fn resident_bytes() -> Option<u64> {
    let (system, pid) = with_this_process()?;
    system.process(pid).map(sysinfo::Process::memory)
}

fn with_this_process() -> Option<(System, Pid)> {
    let mut system = System::new().ok()?;
    let pid = sysinfo::get_current_pid().ok()?;
    let memory = ProcessRefreshKind::nothing().with_memory();
    let _ = system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    Some((system, pid))
}

/// A Mac goes to sleep when nobody has touched it for a while, even in the middle of an answer. The display may still sleep.
#[cfg(target_os = "macos")]
pub(crate) fn keep_awake() -> WakeLock {
    Box::new(keepawake::Builder::default().idle(true).reason("minke is answering").create().ok())
}

#[cfg(not(target_os = "macos"))]
pub(crate) fn keep_awake() -> WakeLock {
    Box::new(())
}
