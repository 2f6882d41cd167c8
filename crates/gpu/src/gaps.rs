//! Measures the host's time between two steps, for which the device is idle.

use std::sync::mpsc;
use std::time::Duration;

/// Gets each *gap*: the time from when the host begins to wait for a step's last submission until it has made the next step's
/// first. That takes in the read-back, sampling, scheduling and the upload.
#[derive(Clone, Debug)]
pub struct GapProbe {
    /// The processor time of the calling thread. Unlike a wall clock, it stands still during the wait.
    clock: fn() -> Duration,
    gaps: mpsc::Sender<Duration>,
    start: Option<Duration>,
}

impl GapProbe {
    /// `clock` gives the processor time of the calling thread. One thread must run all steps.
    pub fn new(clock: fn() -> Duration, gaps: mpsc::Sender<Duration>) -> Self {
        Self { clock, gaps, start: None }
    }

    pub(crate) fn begin(&mut self) {
        self.start = Some((self.clock)());
    }

    /// Does nothing unless a gap has begun.
    pub(crate) fn end(&mut self) {
        if let Some(start) = self.start.take() {
            let _ = self.gaps.send((self.clock)().saturating_sub(start));
        }
    }
}
