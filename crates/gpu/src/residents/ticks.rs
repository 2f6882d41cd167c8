//! How the host knows that all of a submission has run.
//!
//! On Metal a submission is several command buffers: the queue's pending writes, the copy of the step's block, the compute
//! pass and the copy back. wgpu reports one that fails as a success. So the writes and the block each carry a serial, the
//! pass ends by adding both to a sum, and the copy back brings that. Serials only grow, so whichever part is lost, the sum
//! falls short of the host's.

use minke_graph::Result;
use wgpu::BufferUsages as Usage;

use crate::device::Device;

pub(crate) struct Ticks {
    /// The sum, then the serial of the latest writes.
    pub buffer: wgpu::Buffer,
    /// What the sum is once all that was submitted has run.
    pub sum: u32,
    steps: u32,
    writes: u32,
    has_writes: bool,
}

impl Ticks {
    pub fn new(device: &mut Device) -> Result<Self> {
        let buffer = device.buffer("ticks", 8, Usage::STORAGE | Usage::COPY_DST | Usage::COPY_SRC)?;
        Ok(Self { buffer, sum: 0, steps: 0, writes: 0, has_writes: false })
    }

    /// The serial for a new step's block.
    pub fn begin_step(&mut self) -> u32 {
        self.steps = self.steps.wrapping_add(1);
        self.steps
    }

    /// Hears that the queue has writes for the next submission. Without any, that needs no staging memory.
    pub fn note_writes(&mut self) {
        self.has_writes = true;
    }

    /// Call it just before a submission. With `loses_writes`, for tests, the serial of any writes does not arrive.
    pub fn expect(&mut self, device: &Device, loses_writes: bool) {
        if std::mem::take(&mut self.has_writes) {
            self.writes = self.writes.wrapping_add(1);
            if !loses_writes {
                device.queue.write_buffer(&self.buffer, 4, &self.writes.to_le_bytes());
            }
        }
        self.sum = self.sum.wrapping_add(self.steps).wrapping_add(self.writes);
    }

    /// Submits pending writes outside a step and waits for them, which frees their staging memory. Unlike a flush, a download
    /// fails if they are lost, since its own stamp travels with them.
    pub async fn settle_writes(&self, device: &mut Device) -> Result<()> {
        device.download(&[(&self.buffer, 0..4)]).await.map(drop)
    }
}
