//! Experts that stay in their files: which of them have slots, and the reads that bring the others.
//!
//! Start at [`Streamer`]. Invariant: no device, no mapping is touched, and nothing here can change what a row chooses.

mod reader;
mod seating;
mod supply;

use std::fmt;
use std::sync::Arc;

use minke_engine::Store;
use minke_graph::{Resources, Result, Supplier, Supply};

/// Supplies each backend that has slots.
#[derive(Clone, Default)]
pub struct Streamer {
    store: Option<Arc<dyn Store>>,
}

impl Streamer {
    /// Keeps in a store how often each expert is used, and starts with those that were used most.
    pub fn remembering(store: Arc<dyn Store>) -> Self {
        Self { store: Some(store) }
    }
}

impl Supplier for Streamer {
    fn open(&self, resources: &Resources, device: usize) -> Result<Box<dyn Supply>> {
        Ok(Box::new(supply::Stream::new(self.clone(), resources, device)?))
    }
}

impl fmt::Debug for Streamer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Streamer")
    }
}
