//! The server's current state, for `/health` and `/metrics`.

use std::collections::HashSet;

use minke_engine::{Engine, Stats};

/// Distinct warnings that are remembered, so that each is logged once. Warnings beyond this many are not logged.
const MAX_WARNINGS: usize = 4096;

#[derive(Default)]
pub(crate) struct Status {
    /// The engine's statistics after its latest step. `None` while the model loads.
    pub engine: Option<Stats>,
    /// Whether a signal has started the graceful shutdown.
    pub draining: bool,
    /// True from a failure of the device until it has been reopened and has its weights again.
    pub is_device_lost: bool,
    pub last_device_error: Option<String>,
    logged_warnings: HashSet<blake3::Hash>,
}

impl Status {
    pub fn update_from(&mut self, engine: &Engine) {
        self.engine = Some(engine.stats());
        self.is_device_lost = engine.is_device_lost();
    }

    pub fn is_new_warning(&mut self, warning: &str) -> bool {
        self.logged_warnings.len() < MAX_WARNINGS
            && self.logged_warnings.insert(blake3::hash(warning.as_bytes()))
    }
}
