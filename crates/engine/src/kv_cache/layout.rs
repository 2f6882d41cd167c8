//! Where a page and a sequence's state lie in the model's caches.

use minke_graph::{Cache, CacheRange, Capacity, PageTable};

/// The shape of the KV cache: each layer's paged caches and ring buffers, and their sizes.
#[derive(Clone, Debug)]
pub(crate) struct KvLayout {
    pub caches: Vec<Cache>,
    pub capacity: Capacity,
}

impl KvLayout {
    /// Where a page lies in each paged cache.
    pub(super) fn page_ranges(&self, page: u32) -> Vec<CacheRange> {
        let paged = self.caches.iter().filter(|cache| cache.span().is_none());
        let range = |&cache: &Cache| {
            let rows = cache.unit_rows(&self.capacity);
            CacheRange { cache, rows: page as usize * rows..(page as usize + 1) * rows }
        };
        paged.map(range).collect()
    }

    /// Where all but a sequence's full pages lies after `len` tokens: the live rows of each ring buffer, and the entries of the
    /// partial last page. They are in order of cache and position, so their bytes depend on neither slot, chunk nor device.
    pub(super) fn state_ranges(&self, page_table: &PageTable, len: usize) -> Vec<CacheRange> {
        let ranges = |&cache: &Cache| {
            let first =
                cache.span().map_or(len - len % self.capacity.page_tokens, |span| len.saturating_sub(span));
            cache.ranges(&self.capacity, page_table, first / cache.ratio()..len / cache.ratio())
        };
        self.caches.iter().flat_map(ranges).collect()
    }

    /// [`state_ranges`](Self::state_ranges) in slot 0 and page 0, for when only their sizes matter.
    pub(super) fn state_shape(&self, len: usize) -> Vec<CacheRange> {
        self.state_ranges(
            &PageTable { slot: 0, pages: vec![0; len.div_ceil(self.capacity.page_tokens)] },
            len,
        )
    }

    pub(super) fn page_bytes(&self) -> usize {
        self.bytes_in(&self.page_ranges(0))
    }

    pub(super) fn bytes_in(&self, ranges: &[CacheRange]) -> usize {
        ranges.iter().map(|range| range.bytes(&self.capacity).len()).sum()
    }
}
