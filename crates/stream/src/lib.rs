//! Expert streaming (MoE offloading to disk): routed experts stay in the model's files, an expert cache keeps the most
//! used ones in a device's expert slots, and the others are read on demand or prefetched.
//!
//! Start at [`FileStreamerFactory`]. Invariant: no device, no memory mapping is touched, and nothing here can change
//! MoE routing.

mod expert_cache;
mod reader;
mod streamer;

use std::fmt;
use std::sync::Arc;

use minke_engine::Store;
use minke_graph::{ExpertStreamer, Resources, Result, StreamerFactory};

pub use expert_cache::ExpertCache;

/// Creates an expert streamer for each backend that has expert slots.
#[derive(Clone, Default)]
pub struct FileStreamerFactory {
    store: Option<Arc<dyn Store>>,
}

impl FileStreamerFactory {
    /// Saves expert usage statistics in `store`, so that a later run can warm its expert cache with the most used
    /// experts.
    pub fn with_usage_store(store: Arc<dyn Store>) -> Self {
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
        f.write_str("FileStreamerFactory")
    }
}
