//! Which device has which resources.

use std::ops::RangeInclusive;
use std::sync::Arc;

use minke_formats::Tensor;

use super::{Entry, Resources, size};
use crate::ops::Operand;
use crate::{Cache, ExpertStreamer, Home, Placement, Result};

impl Resources {
    /// These resources with another placement.
    pub fn placed(self, placement: Placement) -> Self {
        assert!(placement.cuts.is_sorted() && [0, self.pools.len()].contains(&placement.homes.len()));
        Self { placement, ..self }
    }

    /// Prepares the resources for backends to load. If any experts are streamed, no weight is read through a memory
    /// mapping.
    pub fn for_loading(mut self) -> Arc<Self> {
        if self.placement.streams() {
            self.detach();
        }
        Arc::new(self)
    }

    /// How the resources are spread over devices.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The id and tensors of each matrix that is resident on a device.
    pub fn matrices_on(&self, device: usize) -> impl Iterator<Item = (usize, &[Tensor])> {
        let is_resident = |(_, entry): &(usize, &Entry<_>)| !matches!(self.home(entry), Home::Slots(_));
        self.on(device, &self.matrices).filter(is_resident).map(|(id, entry)| (id, &*entry.item))
    }

    /// Each expert pool that is streamed to a device, with its number of expert slots.
    pub fn slots_on(&self, device: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..self.pools.len()).filter_map(move |pool| match self.placement.home(pool) {
            Home::Slots(slots) if self.device_of_pool(pool) == device => Some((pool, slots)),
            _ => None,
        })
    }

    /// Opens the expert streamer for a device, if it has expert slots.
    pub fn supply(&self, device: usize) -> Result<Option<Box<dyn ExpertStreamer>>> {
        let open = |_| {
            self.placement
                .streamer_factory
                .as_ref()
                .expect("a placement that streams has a streamer factory")
                .open(self, device)
        };
        self.slots_on(device).next().map(open).transpose()
    }

    /// The device of a pool's layer.
    pub fn device_of_pool(&self, pool: usize) -> usize {
        self.placement.device_of(self.layer_of(self.pools[pool].experts.gate.id))
    }

    /// The id and [`words`](Self::words) of each constant on a device.
    pub fn constants_on(&self, device: usize) -> impl Iterator<Item = Result<(usize, Vec<u32>)>> {
        self.on(device, &self.constants).map(|(id, _)| Ok((id, self.words(id)?)))
    }

    /// The caches on a device.
    pub fn caches_on(&self, device: usize) -> impl Iterator<Item = Cache> {
        self.on(device, &self.caches).map(|(_, entry)| entry.item)
    }

    /// Bytes on a device: in resident matrices, in expert slots, and in constants once they are decoded.
    pub fn bytes_on(&self, device: usize) -> [u64; 3] {
        let decoded =
            |(_, entry): (usize, &Entry<Tensor>)| 4 * (entry.item.rows() * entry.item.cols()) as u64;
        [
            self.matrices_on(device).map(|(_, tensors)| size(tensors)).sum(),
            self.slots_on(device).map(|(pool, slots)| slots as u64 * self.expert_bytes(pool)).sum(),
            self.on(device, &self.constants).map(decoded).sum(),
        ]
    }

    fn on<'a, T>(
        &'a self,
        device: usize,
        all: &'a [Entry<T>],
    ) -> impl Iterator<Item = (usize, &'a Entry<T>)> {
        all.iter().enumerate().filter(move |(_, entry)| self.devices(entry).contains(&device))
    }

    fn home<T>(&self, entry: &Entry<T>) -> Home {
        entry.pool.map_or(Home::Device, |pool| self.placement.home(pool))
    }

    fn devices<T>(&self, entry: &Entry<T>) -> RangeInclusive<usize> {
        match self.home(entry) {
            Home::Host => self.placement.host()..=self.placement.host(),
            _ => self.placement.devices_of(&entry.layers),
        }
    }

    /// The devices that hold an operand; `None` for a value, which can move.
    pub(crate) fn holders(&self, operand: Operand) -> Option<RangeInclusive<usize>> {
        match operand {
            Operand::Value(_) => None,
            Operand::Matrix(matrix) => Some(self.devices(&self.matrices[matrix.id])),
            Operand::Constant(constant) => Some(self.devices(&self.constants[constant.id])),
            Operand::Cache(cache) => Some(self.cache_holders(cache)),
        }
    }

    /// The devices that hold a cache. The first writes it, and the others have copies.
    pub(crate) fn cache_holders(&self, cache: Cache) -> RangeInclusive<usize> {
        self.devices(&self.caches[cache.id])
    }
}
