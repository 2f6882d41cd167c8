//! Experts that stay in their files: which of them have slots, and the reads that bring the others.
//!
//! Start at [`FileStreamerFactory`]. Invariant: no device, no mapping is touched, and nothing here can change what a row chooses.

mod expert_cache;
mod reader;
mod streamer;

use std::fmt;
use std::sync::Arc;

use minke_engine::Store;
use minke_graph::{ExpertStreamer, Resources, Result, StreamerFactory};

/// Supplies each backend that has slots.
#[derive(Clone, Default)]
pub struct FileStreamerFactory {
    store: Option<Arc<dyn Store>>,
}

impl FileStreamerFactory {
    /// Keeps in a store how often each expert is used, and starts with those that were used most.
    pub fn remembering(store: Arc<dyn Store>) -> Self {
        Self { store: Some(store) }
    }
}

impl StreamerFactory for FileStreamerFactory {
    fn open(&self, resources: &Resources, device: usize) -> Result<Box<dyn ExpertStreamer>> {
        Ok(Box::new(streamer::FileStreamer::new(self.clone(), resources, device)?))
    }
}

impl fmt::Debug for FileStreamerFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Streamer")
    }
}
