use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::{ModelFile, Result};

/// What [`Bytes`] point into: a mapped file or a vector.
pub(crate) trait Storage: Send + Sync {
    fn bytes(&self) -> &[u8];
    fn read(&self, start: usize, out: &mut [u8]) -> Result<()> {
        out.copy_from_slice(&self.bytes()[start..][..out.len()]);
        Ok(())
    }
    fn read_ahead(&self, _range: Range<usize>) {}
    fn release(&self, _range: Range<usize>) {}
    fn file(&self) -> Option<&Arc<ModelFile>> {
        None
    }
}

struct Owned<T>(T);

impl<T: AsRef<[u8]> + Send + Sync> Storage for Owned<T> {
    fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }
}

/// A shared, immutable range of bytes. Cloning and slicing copy nothing.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<dyn Storage>,
    range: Range<usize>,
    /// See [`Self::detach`].
    is_detached: bool,
}

impl Bytes {
    pub(crate) fn new(storage: impl Storage + 'static) -> Self {
        Self { range: 0..storage.bytes().len(), storage: Arc::new(storage), is_detached: false }
    }

    /// Wraps bytes in memory. Their owner is dropped with the last clone.
    pub fn owned(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self::new(Owned(owner))
    }

    /// A part of these bytes. Panics if it does not lie within them.
    pub fn slice(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len(), "{range:?} is outside {self:?}");
        let start = self.range.start;
        Self { range: start + range.start..start + range.end, ..self.clone() }
    }

    /// The part at an untrusted offset and length, as from a header. `None` if it does not lie within these bytes.
    pub(crate) fn get(&self, offset: u64, len: u64) -> Option<Self> {
        let end = usize::try_from(offset.checked_add(len)?).ok()?;
        (end <= self.len()).then(|| self.slice(offset as usize..end))
    }

    /// For memory-mapped bytes: the whole mapped file, and their range in it. The file starts on a page boundary, and
    /// the rest of its last page is readable.
    pub fn mapping(&self) -> Option<(Self, Range<usize>)> {
        let file = Self { range: 0..self.storage.bytes().len(), ..self.clone() };
        (self.file().is_some() && !self.is_detached).then(|| (file, self.range.clone()))
    }

    /// A view that is read with positioned reads, for a caller that must survive damage to the file: touching a mapping
    /// whose file has shrunk ends the process. Detached bytes have no [`mapping`](Self::mapping), and must be
    /// [`load`](Self::load)ed before they are dereferenced.
    pub fn detach(&self) -> Self {
        Self { is_detached: self.file().is_some(), ..self.clone() }
    }

    /// The file that these bytes are mapped from. `None` for bytes in memory.
    pub fn file(&self) -> Option<&Arc<ModelFile>> {
        self.storage.file()
    }

    /// Bytes that are safe to dereference: [detached](Self::detach) ones are read from their file, and others are only
    /// cloned.
    pub fn load(&self) -> Result<Self> {
        if self.is_detached { self.read().map(Self::from) } else { Ok(self.clone()) }
    }

    /// Asks the system to read a mapped range from its disk in the background.
    pub fn read_ahead(&self) {
        self.storage.read_ahead(self.range.clone());
    }

    /// Reads mapped ranges into the OS page cache, in order, which is many times as fast as letting compute kernels
    /// fault them in. `progress` is called with the size of each batch, in bytes.
    pub fn prefetch(ranges: &[Self], progress: &dyn Fn(u64)) {
        const BATCH_BYTES: usize = 1 << 20;
        /// Batches that are requested before the first is waited for, which keeps an SSD's queue full.
        const BATCHES_AHEAD: usize = 64;
        let batches = ranges.iter().flat_map(|range| {
            let batch = |start: usize| range.slice(start..range.len().min(start + BATCH_BYTES));
            (0..range.len()).step_by(BATCH_BYTES).map(batch)
        });
        let mut upcoming = batches.clone();
        for batch in upcoming.by_ref().take(BATCHES_AHEAD) {
            batch.read_ahead();
        }
        for batch in batches {
            if let Some(later) = upcoming.next() {
                later.read_ahead();
            }
            // Touching a page waits for its read. Systems read at least 64 KiB around a fault.
            std::hint::black_box(batch.iter().step_by(64 << 10).fold(0, |sum, byte| sum ^ byte));
            progress(batch.len() as u64);
        }
    }

    /// Copies the first `out.len()` bytes with a positioned read of the file, without touching its mapping.
    pub fn read_into(&self, out: &mut [u8]) -> Result<()> {
        assert!(out.len() <= self.range.len());
        self.storage.read(self.range.start, out)
    }

    pub(crate) fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.range.len()];
        self.read_into(&mut bytes).map(|()| bytes)
    }

    /// Drops a mapped range from resident memory, once it has been copied elsewhere. It stays readable.
    pub fn release(&self) {
        self.storage.release(self.range.clone());
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self::owned(bytes)
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.storage.bytes()[self.range.clone()]
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.range.len())
    }
}
