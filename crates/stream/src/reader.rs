//! Reads experts' weights on a thread pool, with positioned reads, in the order in which they are requested.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use minke_formats::{Bytes, Tensor};
use minke_graph::{Error, Result, WAVE};

/// Enough threads to keep an SSD's queue full. They mostly wait.
const THREADS: usize = 8;

pub(crate) struct Reader {
    threads: rayon::ThreadPool,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Buffers for reuse. Fresh memory costs a fault for each page, which takes longer than a read from the OS page
    /// cache.
    free_buffers: Mutex<Vec<Vec<u8>>>,
    max_free_bytes: usize,
    /// The bytes read so far.
    bytes: AtomicU64,
}

/// A read of an expert's gate, up and down matrices. Dropping it cancels the matrices that no thread has started on.
pub(crate) struct ExpertRead {
    matrices: [mpsc::Receiver<minke_formats::Result<Tensor>>; 3],
    /// The threads hold weak references to this, to notice a cancellation.
    _wanted: Arc<()>,
}

/// A buffer that returns to the free list when it is dropped.
struct PooledBuffer {
    bytes: Vec<u8>,
    shared: Arc<Shared>,
}

impl Reader {
    /// `expert_bytes` is the size of the largest expert.
    pub fn new(expert_bytes: u64) -> Result<Self> {
        let shared = Shared { max_free_bytes: WAVE * expert_bytes as usize, ..Shared::default() };
        let threads =
            rayon::ThreadPoolBuilder::new().num_threads(THREADS).thread_name(|_| "experts".to_owned());
        let failed =
            |cause| Error::Storage(format!("cannot start threads: {cause}; raise the limit on processes"));
        Ok(Self { threads: threads.build().map_err(failed)?, shared: shared.into() })
    }

    pub fn bytes(&self) -> u64 {
        self.shared.bytes.load(Ordering::Relaxed)
    }

    pub fn start(&self, expert: [&Tensor; 3]) -> ExpertRead {
        let wanted = Arc::new(());
        let matrices = expert.map(|tensor| {
            let (done, result) = mpsc::channel();
            let tensor = tensor.clone();
            let shared = self.shared.clone();
            let wanted = Arc::downgrade(&wanted);
            self.threads.spawn_fifo(move || {
                if wanted.strong_count() > 0 {
                    let _ = done.send(tensor.map_planes(|plane| shared.copy(plane)));
                }
            });
            result
        });
        ExpertRead { matrices, _wanted: wanted }
    }
}

impl ExpertRead {
    pub fn wait(self) -> Result<[Tensor; 3]> {
        let [gate, up, down] =
            self.matrices.each_ref().map(|matrix| matrix.recv().expect("a wanted read answers"));
        Ok([gate?, up?, down?])
    }
}

impl Shared {
    fn free_buffers(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.free_buffers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn copy(self: &Arc<Self>, plane: &Bytes) -> minke_formats::Result<Bytes> {
        let recycled = self.free_buffers().extract_if(.., |buffer| buffer.len() == plane.len()).next();
        let bytes = recycled.unwrap_or_else(|| vec![0; plane.len()]);
        let mut buffer = PooledBuffer { bytes, shared: self.clone() };
        plane.read_into(&mut buffer.bytes)?;
        self.bytes.fetch_add(plane.len() as u64, Ordering::Relaxed);
        Ok(Bytes::owned(buffer))
    }
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        let mut free_buffers = self.shared.free_buffers();
        free_buffers.push(std::mem::take(&mut self.bytes));
        while free_buffers.iter().map(Vec::len).sum::<usize>() > self.shared.max_free_bytes {
            free_buffers.remove(0);
        }
    }
}
