//! Splits one layer's KV cache over buffers. A page pool that is larger than a storage binding lies in several *banks*, each
//! a whole number of pages. A ring buffer has one bank.

use std::ops::Range;

use minke_graph::{Cache, CacheRange, Capacity};

use crate::abilities::Abilities;

/// Storage buffers that a kernel binds beside a page pool's banks.
const OTHER_BINDINGS: u32 = 6;
/// Each bank adds a branch to every load.
const MAX_BANKS: u32 = 16;
/// No page of a published model is larger, so this much of a bank is all that may go unused.
const MAX_PAGE_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Banks {
    pub capacity: Capacity,
    /// The most bytes in one bank.
    pub bytes: u64,
}

impl Banks {
    /// The most banks that one page pool may have.
    pub fn max_count(abilities: &Abilities) -> usize {
        (abilities.limits.max_storage_buffers_per_shader_stage - OTHER_BINDINGS).min(MAX_BANKS) as usize
    }

    /// The size in bytes up to which a page pool is sure to fit its banks.
    pub fn max_pool_bytes(abilities: &Abilities) -> u64 {
        Self::max_count(abilities) as u64 * (abilities.binding_bytes() - MAX_PAGE_BYTES)
    }

    /// The number of pages in each bank of a page pool.
    pub fn pages(&self, cache: Cache) -> usize {
        let page_bytes = (cache.unit_rows(&self.capacity) * cache.row_bytes(&self.capacity)) as u64;
        (self.bytes / page_bytes).clamp(1, self.capacity.pages as u64) as usize
    }

    /// Cuts a range of cache rows where banks end. Returns each part's bank, and its byte range in that bank.
    pub fn locate(&self, range: &CacheRange) -> impl Iterator<Item = (usize, Range<u64>)> + use<> {
        let cache = range.cache;
        let Range { start, end } = range.rows.clone();
        let bank_rows = cache
            .span()
            .map_or(self.pages(cache) * cache.unit_rows(&self.capacity), |_| cache.rows(&self.capacity));
        let row_bytes = cache.row_bytes(&self.capacity) as u64;
        (start / bank_rows..end.div_ceil(bank_rows)).map(move |bank| {
            let bytes = |row: usize| row.saturating_sub(bank * bank_rows).min(bank_rows) as u64 * row_bytes;
            (bank, bytes(start)..bytes(end))
        })
    }

    /// The bytes in each of a cache's banks.
    pub fn sizes(&self, cache: Cache) -> Vec<u64> {
        self.locate(&CacheRange { cache, rows: 0..cache.rows(&self.capacity) })
            .map(|(_, bytes)| bytes.end)
            .collect()
    }
}
