//! What stays on the device from load to exit: weights, constants and the KV cache.

mod residency;
mod ticks;

use std::collections::HashMap;

use minke_graph::{Excess, Resources, Result};
use wgpu::BufferUsages as Usage;

pub(crate) use self::residency::{Residency, ResidencySet};
use self::ticks::Ticks;
use crate::banks::Banks;
use crate::device::Device;
use crate::weight_windows::FILLER;

pub(crate) struct Residents {
    /// The weight windows. Empty until the weights are loaded.
    pub windows: Vec<wgpu::Buffer>,
    pub constants: HashMap<usize, wgpu::Buffer>,
    /// The banks of each KV cache, by its id.
    pub caches: HashMap<usize, Vec<wgpu::Buffer>>,
    pub ticks: Ticks,
}

impl Residents {
    /// Allocates all but the weights, so that a context that is too long fails before any weight is read.
    pub fn new(gpu: &mut Device, resources: &Resources, device: usize, banks: &Banks) -> Result<Self> {
        let read_only = Usage::STORAGE | Usage::COPY_DST;
        let mut caches = HashMap::new();
        for cache in resources.caches_on(device) {
            let excess = if cache.span().is_some() { Excess::Chunk } else { Excess::Context };
            let sizes = banks.sizes(cache);
            let mut buffers = Vec::new();
            // What would not fit the other banks would have to fit the last.
            let rest: u64 = sizes.iter().skip(Banks::max_count(&gpu.abilities) - 1).sum();
            gpu.check_binding("a layer's KV cache", sizes[0].max(rest), excess)?;
            for size in sizes {
                buffers.push(gpu.buffer("cache", size, read_only | Usage::COPY_SRC)?);
            }
            caches.insert(cache.id, buffers);
        }
        let mut constants = HashMap::new();
        for constant in resources.constants_on(device) {
            let (id, words) = constant?;
            let bytes = [bytemuck::cast_slice(&words), &[FILLER; 64][..]].concat();
            gpu.check_binding("a table", bytes.len() as u64, Excess::Weights)?;
            let buffer = gpu.buffer("constant", bytes.len() as u64, read_only)?;
            gpu.queue.write_buffer(&buffer, 0, &bytes);
            constants.insert(id, buffer);
        }
        Ok(Self { windows: Vec::new(), constants, caches, ticks: Ticks::new(gpu)? })
    }
}
