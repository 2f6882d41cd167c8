//! Detects GPU work that was silently dropped.
//!
//! On Metal a submission is several command buffers: the queue's pending writes, the copy of the step's parameter block, the
//! compute pass and the copy back. wgpu reports one that fails as a success. So the writes and the parameter block each
//! carry a serial number, the pass ends with the `tick` kernel, which adds both to the *tick sum*, and the copy back
//! includes that sum. Serial numbers only grow, so whichever part is lost, the sum falls short of the one that the host
//! keeps.

use minke_graph::Result;
use wgpu::BufferUsages as Usage;

use crate::device::Device;

pub(crate) struct Ticks {
    /// Two words: the tick sum, then the serial number of the latest writes.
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

    /// Returns the serial number for a new step's parameter block.
    pub fn begin_step(&mut self) -> u32 {
        self.steps = self.steps.wrapping_add(1);
        self.steps
    }

    /// Notes that the queue has writes for the next submission. A submission without any gets no new serial number, and so
    /// needs no staging memory.
    pub fn note_writes(&mut self) {
        self.has_writes = true;
    }

    /// Adds the next submission to the expected sum. Call it just before submitting. With `loses_writes`, for tests, the
    /// serial number of any writes does not arrive.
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
