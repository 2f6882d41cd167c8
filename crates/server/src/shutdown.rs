//! Graceful shutdown: from a signal to the end of the step loop.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::worker::Command;
use crate::{Config, Shared};

/// Waits for a signal, then stops accepting connections and lets running requests end. A second signal cancels them.
pub(crate) async fn drain(shared: Arc<Shared>, mut signals: Signals) {
    let allowed = signals.next().await;
    if shared.status().engine.is_none() {
        std::process::exit(0);
    }
    shared.closing.notify_one();
    let Config { parallel, queue, drain, .. } = shared.config;
    let drain = drain.min(allowed);
    tracing::info!("stopping: answers have {} s to end; signal again to cut them off", drain.as_secs());
    let all_permits = shared.queue_permits.acquire_many((parallel + queue) as u32);
    shared.status().draining = true;
    tokio::select! {
        _ = tokio::time::timeout(drain, all_permits) => {}
        _ = signals.next() => {}
    }
    let _ = shared.commands.send(Command::Stop);
}

#[cfg(unix)]
pub(crate) struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    /// Waits for a signal, and returns how long the operating system lets the process go on.
    async fn next(&mut self) -> Duration {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Duration::MAX
    }
}

#[cfg(windows)]
pub(crate) struct Signals {
    interrupt: tokio::signal::windows::CtrlC,
    /// Ctrl-Break is the only signal that a program can send to a process group of its choice.
    terminate: tokio::signal::windows::CtrlBreak,
    close: tokio::signal::windows::CtrlClose,
}

#[cfg(windows)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_close};
        Ok(Self { interrupt: ctrl_c()?, terminate: ctrl_break()?, close: ctrl_close()? })
    }

    async fn next(&mut self) -> Duration {
        let Self { interrupt, terminate, close } = self;
        tokio::select! {
            _ = interrupt.recv() => Duration::MAX,
            _ = terminate.recv() => Duration::MAX,
            // Windows ends the process five seconds after its console closes. The rest is for caching what is cut off.
            _ = close.recv() => Duration::from_secs(1),
        }
    }
}
