//! The copies between the device's KV cache, the host and the disk.
//!
//! They run in the order in which they were queued, and before the next forward pass. So a page or a slot may be given to another
//! sequence while a copy from it is still queued, and a snapshot may be restored before its own bytes have arrived.

use std::sync::{Arc, OnceLock};

use minke_graph::CacheRange;

use super::KvCacheManager;
use super::disk::DiskWrite;
use crate::Result;

/// The device memory that holds the KV cache.
pub(crate) trait KvMemory {
    /// The bytes of these ranges, one after another.
    async fn read(&mut self, ranges: &[CacheRange]) -> Result<Vec<u8>>;

    /// The reverse of `read`.
    async fn write(&mut self, ranges: &[CacheRange], bytes: &[u8]) -> Result<()>;
}

/// Bytes on the host, which a queued [`KvCopy::Download`] may have yet to fill in.
#[derive(Clone, Debug, Default)]
pub(super) struct HostBytes(Arc<OnceLock<Vec<u8>>>);

impl HostBytes {
    /// Panics if their copy is still queued.
    pub fn get(&self) -> &[u8] {
        self.0.get().expect("copies run in order")
    }
}

impl From<Vec<u8>> for HostBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Arc::new(bytes.into()))
    }
}

pub(super) enum KvCopy {
    Download { ranges: Vec<CacheRange>, bytes: HostBytes },
    Upload { ranges: Vec<CacheRange>, bytes: HostBytes },
    Persist(DiskWrite),
}

impl KvCopy {
    async fn run(self, memory: &mut impl KvMemory) -> Result<()> {
        match self {
            Self::Download { ranges, bytes } => {
                let read = memory.read(&ranges).await?;
                bytes.0.get_or_init(|| read);
                Ok(())
            }
            Self::Upload { ranges, bytes } => memory.write(&ranges, bytes.get()).await,
            Self::Persist(write) => write.run(memory).await,
        }
    }
}

impl KvCacheManager {
    /// Makes the queued copies. After a failure some snapshots lack their bytes, so all are dropped.
    pub async fn run_copies(&mut self, memory: &mut impl KvMemory) -> Result<()> {
        while let Some(copy) = self.copies.pop_front() {
            copy.run(memory).await.inspect_err(|_| self.clear())?;
        }
        Ok(())
    }
}
