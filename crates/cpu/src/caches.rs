use std::collections::HashMap;

use half::f16;
use half::slice::HalfFloatSliceExt;
use minke_graph::{Cache, CacheRange, Capacity, SequenceMap};

/// The storage of every cache, laid out as on a GPU. It grows as far as rows are written.
pub(crate) struct Caches {
    capacity: Capacity,
    words: HashMap<usize, Vec<u32>>,
}

impl Caches {
    pub fn new(caches: impl Iterator<Item = Cache>, capacity: Capacity) -> Self {
        Self { capacity, words: caches.map(|cache| (cache.id, Vec::new())).collect() }
    }

    pub fn words(&self) -> usize {
        self.words.values().map(Vec::len).sum()
    }

    pub fn bytes(&mut self, range: &CacheRange) -> &mut [u8] {
        let bytes = range.bytes(&self.capacity);
        let words = self.words.get_mut(&range.cache.id).expect("the cache is on this device");
        words.resize(words.len().max(bytes.end / 4), 0);
        &mut bytemuck::cast_slice_mut(words)[bytes]
    }

    /// Reads a sequence's position or entry, from `column` on.
    #[inline]
    pub fn read(&self, cache: Cache, sequence: &SequenceMap, index: usize, column: usize, out: &mut [f32]) {
        let at = cache.locate(&self.capacity, sequence, index) * cache.width + column;
        let words = &self.words[&cache.id];
        if cache.is_half(&self.capacity) {
            bytemuck::cast_slice::<u32, f16>(words)[at..][..out.len()].convert_to_f32_slice(out);
        } else {
            out.copy_from_slice(&bytemuck::cast_slice(words)[at..][..out.len()]);
        }
    }

    /// Writes a sequence's position or entry, from `column` on.
    pub fn write(
        &mut self,
        cache: Cache,
        sequence: &SequenceMap,
        index: usize,
        column: usize,
        values: &[f32],
    ) {
        let row = cache.locate(&self.capacity, sequence, index);
        let half = cache.is_half(&self.capacity);
        let bytes = self.bytes(&CacheRange { cache, rows: row..row + 1 });
        if half {
            let limit = f16::MAX.to_f32();
            for (stored, value) in bytemuck::cast_slice_mut(bytes)[column..].iter_mut().zip(values) {
                *stored = f16::from_f32(value.clamp(-limit, limit));
            }
        } else {
            bytemuck::cast_slice_mut(bytes)[column..][..values.len()].copy_from_slice(values);
        }
    }
}
