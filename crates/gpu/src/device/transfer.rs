//! Waiting for the device, and moving bytes to and from it.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_channel::oneshot;
use minke_graph::Result;

use super::{Device, Fault, IN_BROWSER};

/// A step is many bounded submissions, so a real GPU that needs longer than this for one has hung.
const HARDWARE_TIMEOUT: Duration = Duration::from_secs(600);

/// The size of the staging buffer. A larger download takes several submissions.
const TRANSFER_BYTES: u64 = 4 << 20;

/// The submission to wait for; `None` stands for the latest.
pub(crate) type After = Option<wgpu::SubmissionIndex>;

impl Device {
    /// Submits pending writes and waits for them, which frees their staging memory.
    pub async fn flush(&self) -> Result<()> {
        let (done, finished) = oneshot::channel();
        self.queue.submit([]);
        self.queue.on_submitted_work_done(move || done.send(()).unwrap_or_default());
        self.wait(finished, None).await
    }

    /// Maps the first `bytes` of a buffer, once the submissions up to `after` have run.
    async fn map(&self, buffer: &wgpu::Buffer, mode: wgpu::MapMode, bytes: u64, after: After) -> Result<()> {
        self.check()?;
        let (done, finished) = oneshot::channel();
        buffer.map_async(mode, ..bytes, move |result| done.send(result).unwrap_or_default());
        self.wait(finished, after).await?.map_err(|error| self.failed(&error.to_string()))
    }

    /// Fills the start of a `MAP_WRITE` buffer. Unlike the queue's writes, this allocates no staging.
    pub async fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        self.map(buffer, wgpu::MapMode::Write, bytes.len() as u64, None).await?;
        let written =
            buffer.get_mapped_range_mut(..bytes.len() as u64).map(|mut view| view.copy_from_slice(bytes));
        buffer.unmap();
        written.map_err(|error| self.failed(&error.to_string()))
    }

    /// Hands the start of a `MAP_READ` buffer to `read`, once it is [mapped](Self::map).
    pub async fn read<T>(
        &mut self,
        buffer: &wgpu::Buffer,
        bytes: u64,
        after: After,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        self.counters.read_backs += 1;
        self.counters.read_back_bytes += bytes;
        self.map(buffer, wgpu::MapMode::Read, bytes, after).await?;
        let result = buffer.get_mapped_range(..bytes).map(|view| read(&view));
        buffer.unmap();
        result.map_err(|error| self.failed(&error.to_string()))
    }

    /// Copies byte ranges of buffers to the host, one after another.
    pub async fn download(&mut self, ranges: &[(&wgpu::Buffer, Range<u64>)]) -> Result<Vec<u8>> {
        let [transfer, stamp] = match self.transfer.take() {
            Some(buffers) => buffers,
            None => [
                self.uncounted_buffer(
                    "transfer",
                    TRANSFER_BYTES + 8,
                    wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
                )?,
                self.uncounted_buffer(
                    "stamp",
                    8,
                    wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST,
                )?,
            ],
        };
        let mut bytes =
            Vec::with_capacity(ranges.iter().map(|(_, range)| range.end - range.start).sum::<u64>() as usize);
        let mut left: VecDeque<_> = ranges.iter().filter(|(_, range)| !range.is_empty()).cloned().collect();
        while !left.is_empty() {
            let mut encoder = self.encoder("download");
            let mut at = 0;
            while let Some((buffer, range)) = left.front_mut().filter(|_| at < TRANSFER_BYTES) {
                let len = (range.end - range.start).min(TRANSFER_BYTES - at);
                encoder.copy_buffer_to_buffer(buffer, range.start, &transfer, at, len);
                range.start += len;
                at += len;
                left.pop_front_if(|(_, range)| range.is_empty());
            }
            // If Metal dropped the copy, the buffer would still hold the last download, which would enter the prefix cache.
            // So each copy ends with a serial number.
            let serial = (!self.counters.read_backs).to_le_bytes();
            self.queue.write_buffer(&stamp, 0, &serial);
            encoder.copy_buffer_to_buffer(&stamp, 0, &transfer, at, 8);
            self.queue.submit([encoder.finish()]);
            let append = |copied: &[u8]| {
                bytes.extend_from_slice(copied.strip_suffix(&serial)?);
                Some(())
            };
            self.read(&transfer, at + 8, None, append)
                .await?
                .ok_or_else(|| self.failed("a copy did not finish"))?;
        }
        self.transfer = Some([transfer, stamp]);
        Ok(bytes)
    }

    /// Blocks until a submission has run. A browser cannot block, so there it only checks for errors.
    pub fn poll(&self, submission_index: After) -> Result<()> {
        if IN_BROWSER {
            return self.check();
        }
        let timeout = (!self.abilities.software).then_some(HARDWARE_TIMEOUT);
        let poll =
            || self.raw.poll(wgpu::PollType::Wait { submission_index, timeout }).map_err(|e| e.to_string());
        // wgpu panics when a device is lost during a poll.
        let polled =
            catch_unwind(AssertUnwindSafe(poll)).unwrap_or_else(|_| Err("the device was lost".to_owned()));
        if let Err(what) = polled {
            self.fault.get_or_init(|| Fault::Other(what));
        }
        self.check()
    }

    /// Natively the poll runs the callback; in a browser the await yields.
    async fn wait<T>(&self, finished: oneshot::Receiver<T>, after: After) -> Result<T> {
        self.poll(after)?;
        finished.await.map_err(|_| self.failed("the device never answered"))
    }
}
