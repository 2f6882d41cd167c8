//! Reuses buffers between plans.

use std::cmp::Reverse;

use minke_graph::Result;

use crate::device::Device;

/// Buffers that all plans share, since only one plan runs at a time.
pub(crate) struct BufferPool {
    label: &'static str,
    usage: wgpu::BufferUsages,
    buffers: Vec<wgpu::Buffer>,
}

impl BufferPool {
    pub fn new(label: &'static str, usage: wgpu::BufferUsages) -> Self {
        Self { label, usage, buffers: Vec::new() }
    }

    /// Returns a different buffer for each size in bytes, at least that large. Only what the pool lacks is created.
    pub fn lease(&mut self, device: &mut Device, sizes: &[u64]) -> Result<Vec<wgpu::Buffer>> {
        let mut free = self.buffers.clone();
        free.sort_by_key(wgpu::Buffer::size);
        let mut wanted: Vec<_> = sizes.iter().copied().enumerate().collect();
        wanted.sort_by_key(|&(_, size)| Reverse(size));
        let mut leased = Vec::new();
        for (index, size) in wanted {
            let buffer = match free.iter().position(|buffer| buffer.size() >= size) {
                Some(fit) => free.remove(fit),
                None => self.buffers.push_mut(device.buffer(self.label, size, self.usage)?).clone(),
            };
            leased.push((index, buffer));
        }
        leased.sort_by_key(|&(index, _)| index);
        Ok(leased.into_iter().map(|(_, buffer)| buffer).collect())
    }

    pub fn lease_one(&mut self, device: &mut Device, size: u64) -> Result<wgpu::Buffer> {
        Ok(self.lease(device, &[size])?.remove(0))
    }
}
