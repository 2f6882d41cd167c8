//! Keeping weights wired (pinned in physical memory) while they are in use.
//!
//! macOS lets go of an idle process's GPU memory within seconds, and getting 100 GB back takes seconds too. So a thread
//! keeps asking for residency. After some idle minutes it stops, so that other programs can have the memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const HEARTBEAT: Duration = Duration::from_millis(500);
/// Three minutes without a step.
const IDLE_BEATS: u32 = 360;

/// Buffers that the system can keep in memory together.
pub(crate) trait ResidencySet: Send {
    /// Wires them for a while.
    fn request(&self);
    /// Lets the system page them out. A submission still wires what it uses.
    fn end(&self);
}

/// Keeps a set wired while steps run, and until [`IDLE_BEATS`] after the last.
pub(crate) struct Residency {
    is_used: Arc<AtomicBool>,
    heartbeat: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Residency {
    /// `None` if no thread can be started.
    pub fn hold(set: Box<dyn ResidencySet>) -> Option<Self> {
        set.request();
        let is_used = Arc::new(AtomicBool::new(false));
        let (stop, stopped) = mpsc::channel();
        let flag = is_used.clone();
        let beats = std::iter::from_fn(move || {
            let goes_on = stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout);
            goes_on.then(|| flag.swap(false, Ordering::Relaxed))
        });
        let thread =
            thread::Builder::new().name("residency".to_owned()).spawn(move || renew(&*set, beats)).ok()?;
        Some(Self { is_used, heartbeat: Some((stop, thread)) })
    }

    /// Restarts the idle time. Call it for each step.
    pub fn note_use(&self) {
        self.is_used.store(true, Ordering::Relaxed);
    }
}

/// Each beat says whether a step has run since the one before.
fn renew(set: &dyn ResidencySet, beats: impl Iterator<Item = bool>) {
    let mut idle_beats = 0u32;
    for was_used in beats {
        idle_beats = if was_used { 0 } else { idle_beats.saturating_add(1) };
        match idle_beats {
            ..IDLE_BEATS => set.request(),
            IDLE_BEATS => set.end(),
            _ => {}
        }
    }
    if idle_beats < IDLE_BEATS {
        set.end();
    }
}

impl Drop for Residency {
    /// The set must be gone before the files under its buffers are unmapped.
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// Writes `r` for each request, and `e` for each end.
    impl ResidencySet for Mutex<String> {
        fn request(&self) {
            self.lock().unwrap().push('r');
        }

        fn end(&self) {
            self.lock().unwrap().push('e');
        }
    }

    #[test]
    fn an_idle_set_is_released_once_and_wired_again_by_the_next_step() {
        let calls = Mutex::new(String::new());
        let idle = std::iter::repeat_n(false, 3 * IDLE_BEATS as usize);
        renew(&calls, [true].into_iter().chain(idle).chain([true, false]));
        assert_eq!(calls.into_inner().unwrap(), "r".repeat(IDLE_BEATS as usize) + "erre");
    }
}
