//! Buffers, whose memory is in the runner process. Mapping a buffer copies it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use wgpu::custom::{
    BufferInterface, BufferMapCallback, BufferMappedRangeInterface, DispatchBuffer, DispatchBufferMappedRange,
};

use super::device::{Device, lock};
use crate::runner::{Range, Request};

/// A handle to a buffer, which is freed when no handle, bind group or command refers to it any more.
#[derive(Clone, Debug)]
pub(super) struct Buffer(Arc<Allocation>);

#[derive(Debug)]
struct Allocation {
    device: Device,
    id: u64,
    size: u64,
    usage: wgpu::BufferUsages,
    /// While it is mapped for reading: the offset of the range, and its bytes.
    mapped: Mutex<Option<(u64, Vec<u8>)>>,
}

impl Buffer {
    pub fn new(device: Device, descriptor: &wgpu::BufferDescriptor) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        device.with_runner(|runner| runner.send(&Request::Allocate { buffer: id, size: descriptor.size }));
        Self(Arc::new(Allocation {
            device,
            id,
            size: descriptor.size,
            usage: descriptor.usage,
            mapped: Mutex::default(),
        }))
    }

    pub fn of(buffer: &DispatchBuffer) -> &Self {
        buffer.as_custom().expect("the buffer is this backend's")
    }

    /// A byte range of the buffer. Without a `size`, it reaches to the end.
    pub fn range(&self, offset: u64, size: Option<u64>) -> Range {
        Range { buffer: self.0.id, offset, size: size.unwrap_or(self.0.size - offset) }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        self.0.device.with_runner(|runner| runner.write(self.0.id, offset, bytes));
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.device.with_runner(|runner| runner.send(&Request::Free { buffer: self.id }));
    }
}

impl BufferInterface for Buffer {
    fn map_async(&self, mode: wgpu::MapMode, bytes: std::ops::Range<u64>, callback: BufferMapCallback) {
        if mode == wgpu::MapMode::Read {
            let range = self.range(bytes.start, Some(bytes.end - bytes.start));
            let Some(contents) = self.0.device.with_runner(|runner| runner.read(range)) else {
                return callback(Err(wgpu::BufferAsyncError));
            };
            *lock(&self.0.mapped) = Some((bytes.start, contents));
        }
        callback(Ok(()));
    }

    fn get_mapped_range(
        &self,
        bytes: std::ops::Range<u64>,
    ) -> Result<DispatchBufferMappedRange, wgpu::MapRangeError> {
        let len = (bytes.end - bytes.start) as usize;
        Ok(DispatchBufferMappedRange::custom(match &*lock(&self.0.mapped) {
            Some((offset, contents)) => MappedRange {
                bytes: contents[(bytes.start - offset) as usize..][..len].to_vec(),
                target: None,
            },
            None => MappedRange { bytes: vec![0; len], target: Some((self.clone(), bytes.start)) },
        }))
    }

    fn unmap(&self) {
        *lock(&self.0.mapped) = None;
    }

    fn size(&self) -> u64 {
        self.0.size
    }

    fn usage(&self) -> wgpu::BufferUsages {
        self.0.usage
    }

    unsupported! {
        fn destroy(&self);
    }
}

#[derive(Debug)]
struct MappedRange {
    bytes: Vec<u8>,
    /// If it is mapped for writing: the buffer and the offset that get the bytes when it is dropped.
    target: Option<(Buffer, u64)>,
}

#[allow(unsafe_code, reason = "wgpu declares these methods unsafe, and their bodies are not")]
impl BufferMappedRangeInterface for MappedRange {
    unsafe fn read_slice(&self) -> &[u8] {
        &self.bytes
    }

    unsafe fn write_slice(&mut self) -> wgpu::WriteOnly<'_, [u8]> {
        wgpu::WriteOnly::from_mut(&mut self.bytes[..])
    }
}

impl Drop for MappedRange {
    fn drop(&mut self) {
        if let Some((buffer, offset)) = &self.target {
            buffer.write(*offset, &self.bytes);
        }
    }
}
