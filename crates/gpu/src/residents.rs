//! What stays on the device from load to exit: weights, constants and caches.

use std::collections::HashMap;

use minke_graph::{Capacity, Resources, Result};
use wgpu::BufferUsages as Usage;

use crate::device::Device;
use crate::placement::{Placement, Window};

/// Bytes in flight between the file and the device. Each batch is awaited and its file pages released, so that
/// weights are never held twice.
const STAGING: usize = 32 << 20;
/// Fills what lies between tensors. It is NaN in every float format, so a stray read shows.
const FILLER: u8 = 0xff;

pub(crate) struct Residents {
    pub windows: Vec<wgpu::Buffer>,
    pub constants: HashMap<usize, wgpu::Buffer>,
    pub caches: HashMap<usize, wgpu::Buffer>,
    /// Submissions that have run to their end.
    pub ticks: wgpu::Buffer,
}

impl Residents {
    pub async fn load(
        gpu: &mut Device,
        resources: &Resources,
        device: usize,
        placement: &Placement,
        capacity: &Capacity,
        progress: &dyn Fn(u64),
    ) -> Result<Self> {
        let read_only = Usage::STORAGE | Usage::COPY_DST;
        // Caches first: a context that is too long should fail before any weight is read.
        let mut caches = HashMap::new();
        for cache in resources.caches_on(device) {
            let advice = if cache.span().is_some() { "lower --chunk" } else { "lower --ctx-size" };
            gpu.check_binding("a layer's cache", cache.bytes(capacity), advice)?;
            caches.insert(cache.id, gpu.buffer("cache", cache.bytes(capacity), read_only | Usage::COPY_SRC)?);
        }
        let mut constants = HashMap::new();
        for (id, words) in resources.constants_on(device) {
            let bytes = [bytemuck::cast_slice(&words), &[FILLER; 64][..]].concat();
            gpu.check_binding("a table", bytes.len() as u64, "pass --backend cpu")?;
            let buffer = gpu.buffer("constant", bytes.len() as u64, read_only)?;
            gpu.queue.write_buffer(&buffer, 0, &bytes);
            constants.insert(id, buffer);
        }
        let mut windows = Vec::new();
        for window in &placement.windows {
            let buffer = gpu.buffer("weights", window.size(), read_only)?;
            upload(gpu, window, &buffer, progress).await?;
            windows.push(buffer);
        }
        Ok(Self { windows, constants, caches, ticks: gpu.buffer("ticks", 4, read_only | Usage::COPY_SRC)? })
    }
}

async fn upload(gpu: &Device, window: &Window, buffer: &wgpu::Buffer, progress: &dyn Fn(u64)) -> Result<()> {
    let ends = window.planes.iter().skip(1).map(|(offset, _)| *offset).chain([window.size()]);
    let mut staged = 0;
    for ((offset, plane), end) in window.planes.iter().zip(ends) {
        // Copies are whole words. The last bytes go with the filler, which leaves wgpu nothing to zero later.
        let whole = plane.len() / 4 * 4;
        let mut tail = plane[whole..].to_vec();
        tail.resize((end - offset) as usize - whole, FILLER);
        if !tail.is_empty() {
            gpu.queue.write_buffer(buffer, offset + whole as u64, &tail);
        }
        for start in (0..whole).step_by(STAGING) {
            let batch = plane.slice(start..whole.min(start + STAGING));
            gpu.queue.write_buffer(buffer, offset + start as u64, &batch);
            batch.release();
            staged += batch.len();
            if staged >= STAGING {
                gpu.flush().await?;
                progress(std::mem::take(&mut staged) as u64);
            }
        }
    }
    progress(staged as u64);
    gpu.flush().await
}
