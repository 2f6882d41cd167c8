//! The weights, KV caches and RoPE tables that a model declares.

mod placed;

use std::ops::RangeInclusive;
use std::sync::Arc;

use minke_formats::{Bytes, Tensor};

use crate::{Cache, CacheLayout, Constant, Matrix, Pairing, Placement, Pool, Result, Rope, Storage};

#[derive(Clone, Debug)]
struct Entry<T> {
    item: T,
    /// From the layer that declared it to the last layer that reads it.
    layers: RangeInclusive<usize>,
    /// Its expert pool, if it is a matrix of routed experts.
    pool: Option<usize>,
}

/// Everything that a model's graphs refer to: weights, KV caches and RoPE tables.
///
/// Each belongs to a layer and each layer to a device. An op runs where its resources are, so a [`Placement`] is all
/// that it takes to cut a graph across devices.
#[derive(Clone, Debug, Default)]
pub struct Resources {
    matrices: Vec<Entry<Arc<[Tensor]>>>,
    constants: Vec<Entry<Tensor>>,
    caches: Vec<Entry<Cache>>,
    pools: Vec<Pool>,
    /// For each RoPE, its frequencies in radians per position, and its lag in positions.
    ropes: Vec<(Vec<f64>, usize)>,
    layer: usize,
    placement: Placement,
}

impl Resources {
    /// What is declared from now on belongs to this layer.
    pub fn begin_layer(&mut self, layer: usize) {
        self.layer = layer;
    }

    fn entry<T>(&self, item: T) -> Entry<T> {
        Entry { item, layers: self.layer..=self.layer, pool: None }
    }

    /// Declares one matrix, or those of a layer's experts, which share shape and format.
    pub fn matrix(&mut self, tensors: Vec<Tensor>) -> Matrix {
        let first = &tensors[0];
        assert!(tensors.iter().all(|t| (t.shape(), t.format()) == (first.shape(), first.format())));
        assert!(first.cols().is_multiple_of(4) && !first.format().is_integer());
        let matrix =
            Matrix { id: self.matrices.len(), count: tensors.len(), rows: first.rows(), cols: first.cols() };
        self.matrices.push(self.entry(tensors.into()));
        matrix
    }

    /// Declares a constant. If it holds ids, the caller has checked their range.
    pub fn constant(&mut self, tensor: Tensor) -> Constant {
        let constant = Constant { id: self.constants.len(), len: tensor.rows() * tensor.cols() };
        self.constants.push(self.entry(tensor));
        constant
    }

    /// Declares a cache: see [`Cache`] for the arguments.
    pub fn cache(&mut self, width: usize, layout: CacheLayout, smallest: Storage) -> Cache {
        assert!(width.is_multiple_of(4));
        let cache = Cache { id: self.caches.len(), width, layout, smallest };
        self.caches.push(self.entry(cache));
        cache
    }

    /// Declares that the current layer reads an earlier layer's KV pages. Every device from that layer's to this one's
    /// then has a copy of them.
    pub fn share(&mut self, cache: Cache) {
        assert!(cache.span().is_none());
        let layers = &mut self.caches[cache.id].layers;
        *layers = *layers.start()..=self.layer;
    }

    /// Declares that some matrices are an expert pool, which may be offloaded or streamed.
    pub fn pool(&mut self, pool: Pool) {
        for matrix in pool.experts.matrices() {
            self.matrices[matrix.id].pool = Some(self.pools.len());
        }
        self.pools.push(pool);
    }

    /// Declares a RoPE that rotates pair k by `(position - lag) * frequencies[k]`. Equal declarations share their
    /// table.
    pub fn rope(&mut self, frequencies: &[f64], lag: usize, pairing: Pairing) -> Rope {
        let rope = (frequencies.to_vec(), lag);
        let offset =
            self.ropes.iter().take_while(|known| **known != rope).map(|known| 2 * known.0.len()).sum();
        if !self.ropes.contains(&rope) {
            self.ropes.push(rope);
        }
        Rope { offset, dims: 2 * frequencies.len(), pairing }
    }

    /// The RoPE table for one position: the cosine and sine of every pair of every declared RoPE. For an image that is
    /// `image_width` patches wide it is 2D RoPE: half of the pairs rotate by the patch's row, and the others by its
    /// column.
    ///
    /// Computed in F64 on the host: angles reach 10^6 radians, where a GPU's sine is noise.
    pub fn rope_cos_sin(&self, position: usize, image_width: Option<usize>) -> impl Iterator<Item = f32> {
        let places = image_width.map_or([position; 2], |width| [position / width, position % width]);
        self.ropes.iter().flat_map(move |(frequencies, lag)| {
            frequencies.iter().enumerate().flat_map(move |(pair, frequency)| {
                let place = places[usize::from(2 * pair >= frequencies.len())];
                let (sin, cos) = (place.saturating_sub(*lag) as f64 * frequency).sin_cos();
                [cos as f32, sin as f32]
            })
        })
    }

    /// A matrix's tensors.
    pub fn tensors(&self, matrix: Matrix) -> &[Tensor] {
        &self.matrices[matrix.id].item
    }

    /// Whether the matrix with this id is a single tensor.
    pub fn is_dense(&self, matrix: usize) -> bool {
        self.matrices[matrix].item.len() == 1
    }

    /// The layer of the matrix with this id.
    pub fn layer_of(&self, matrix: usize) -> usize {
        *self.matrices[matrix].layers.start()
    }

    /// A constant's words: ids, or the bits of floats.
    pub fn words(&self, constant: usize) -> Result<Vec<u32>> {
        let tensor = self.constants[constant].item.map_planes(Bytes::load)?;
        Ok(match tensor.to_i64() {
            Some(ids) => ids.into_iter().map(|id| id as u32).collect(),
            None => tensor.to_f32().into_iter().map(f32::to_bits).collect(),
        })
    }

    /// Every cache.
    pub fn caches(&self) -> impl Iterator<Item = Cache> {
        self.caches.iter().map(|entry| entry.item)
    }

    /// Every expert pool.
    pub fn pools(&self) -> &[Pool] {
        &self.pools
    }

    /// The expert pool that a matrix is part of.
    pub fn pool_of(&self, matrix: Matrix) -> Option<usize> {
        self.matrices[matrix.id].pool
    }

    /// Bytes in one of a pool's experts.
    pub fn expert_bytes(&self, pool: usize) -> u64 {
        self.pools[pool].experts.matrices().iter().map(|&matrix| self.tensors(matrix)[0].size()).sum()
    }

    /// Bytes in all experts of a pool.
    pub fn pool_bytes(&self, pool: usize) -> u64 {
        self.pools[pool].experts.gate.count as u64 * self.expert_bytes(pool)
    }

    /// Every matrix's tensors, then every constant.
    pub fn all_tensors(&self) -> impl Iterator<Item = &Tensor> {
        let matrices = self.matrices.iter().flat_map(|entry| &*entry.item);
        matrices.chain(self.constants.iter().map(|entry| &entry.item))
    }

    /// Bytes in each layer's matrices.
    pub fn layer_bytes(&self) -> Vec<u64> {
        let mut bytes = vec![0; self.layer + 1];
        for entry in &self.matrices {
            bytes[*entry.layers.start()] += size(&entry.item);
        }
        bytes
    }

    /// [Detaches](minke_formats::Bytes::detach) every weight from its mapping.
    pub fn detach(&mut self) {
        let detached =
            |tensor: &Tensor| tensor.map_planes(|plane| Ok(plane.detach())).expect("it cannot fail");
        for Entry { item, .. } in &mut self.matrices {
            *item = item.iter().map(detached).collect();
        }
        for Entry { item, .. } in &mut self.constants {
            *item = detached(item);
        }
    }

    /// Replaces the tensors of the matrix with this id.
    pub fn replace(&mut self, matrix: usize, tensors: Vec<Tensor>) {
        self.matrices[matrix].item = tensors.into();
    }
}

fn size(tensors: &[Tensor]) -> u64 {
    tensors.len() as u64 * tensors[0].size()
}
