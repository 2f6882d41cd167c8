use std::collections::HashMap;

use minke_graph::{Cache, CacheRange, Capacity, PageTable, Storage};

/// The KV cache's storage, laid out as on a GPU. It grows only as far as rows are written.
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
        // A ring buffer is read whole, though after early-exit steps some of it was never written.
        let unit = range.cache.span().map_or(1, |_| range.cache.unit_rows(&self.capacity));
        let end = range.rows.end.next_multiple_of(unit) * range.cache.row_bytes(&self.capacity);
        words.resize(words.len().max(end / 4), 0);
        &mut bytemuck::cast_slice_mut(words)[bytes]
    }

    /// Reads a sequence's position or entry, from `column` on.
    pub fn read(&self, cache: Cache, sequence: &PageTable, index: usize, column: usize, out: &mut [f32]) {
        self.storage(cache).decode(self.rows(cache, sequence, column)(index), out);
    }

    /// For each of a sequence's positions or entries, the stored bytes from `column` on.
    pub fn rows<'a>(
        &'a self,
        cache: Cache,
        sequence: &PageTable,
        column: usize,
    ) -> impl Fn(usize) -> &'a [u8] {
        let storage = self.storage(cache);
        let bytes = bytemuck::cast_slice(&self.words[&cache.id]);
        let row_bytes = storage.bytes(cache.width);
        let offset = offset(storage, column);
        move |index| &bytes[cache.locate(&self.capacity, sequence, index) * row_bytes + offset..]
    }

    pub fn storage(&self, cache: Cache) -> Storage {
        cache.storage(&self.capacity)
    }

    /// Writes a sequence's position or entry, from `column` on.
    pub fn write(&mut self, cache: Cache, sequence: &PageTable, index: usize, column: usize, values: &[f32]) {
        let row = cache.locate(&self.capacity, sequence, index);
        let storage = self.storage(cache);
        storage.encode(
            values,
            &mut self.bytes(&CacheRange { cache, rows: row..row + 1 })[offset(storage, column)..],
        );
    }
}

/// The byte offset of a column in a row. An FP8 or FP4 row is only ever accessed from its start.
fn offset(storage: Storage, column: usize) -> usize {
    if column == 0 { 0 } else { storage.bytes(column) }
}
