//! From a signal to the end of the step loop.

use std::io;
use std::sync::Arc;

use crate::worker::Order;
use crate::{Config, Shared};

/// After a signal, takes no more connections and lets the answers end. A second signal cuts them off.
pub(crate) async fn drain(shared: Arc<Shared>, mut signals: Signals) {
    signals.next().await;
    if shared.status().engine.is_none() {
        std::process::exit(0);
    }
    shared.closing.notify_one();
    let Config { parallel, queue, drain, .. } = shared.config;
    shared.log(format!("stopping: answers have {} s to end; signal again to cut them off", drain.as_secs()));
    let all_places = shared.places.acquire_many((parallel + queue) as u32);
    shared.status().draining = true;
    tokio::select! {
        _ = tokio::time::timeout(drain, all_places) => {}
        () = signals.next() => {}
    }
    let _ = shared.orders.send(Order::Stop);
}

#[cfg(unix)]
pub(crate) struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
pub(crate) struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    pub fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
