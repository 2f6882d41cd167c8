use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{CacheType, PageTable, Storage};

/// How a cache keeps its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CacheLayout {
    /// Part of a sequence's tail: a row for each position, of which only the last `span` are read.
    Ring {
        /// Positions that a row reads, its own included.
        span: usize,
    },
    /// Append-only entries in the pool's pages.
    Paged {
        /// Positions that make one entry.
        ratio: usize,
    },
}

/// State that outlives a step: rows of `width` values, for every sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    /// Its index in [`Resources`](crate::Resources).
    pub id: usize,
    /// Values in a row.
    pub width: usize,
    /// Where the rows lie.
    pub layout: CacheLayout,
    /// The least that its rows may be stored in.
    pub smallest: Storage,
}

/// The sizes of the caches, fixed at load.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Capacity {
    /// Slots in each ring.
    pub sequences: usize,
    /// Pages in the pool.
    pub pages: usize,
    /// Positions in a page: a multiple of every ratio.
    pub page_tokens: usize,
    /// Ring rows beyond the span, and so the most rows that a sequence may have in a step. A step therefore
    /// overwrites nothing that was live before it, and its state can be saved at any of its positions.
    pub slack: usize,
    /// How far rows are rounded.
    pub cache_type: CacheType,
}

/// Consecutive rows of a cache's storage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheRange {
    /// The cache.
    pub cache: Cache,
    /// Rows as [`Cache::locate`] counts them.
    pub rows: Range<usize>,
}

impl Cache {
    /// Positions for each row.
    pub fn ratio(&self) -> usize {
        match self.layout {
            CacheLayout::Ring { .. } => 1,
            CacheLayout::Paged { ratio } => ratio,
        }
    }

    /// How many of the latest rows are read, if that is bounded.
    pub fn span(&self) -> Option<usize> {
        match self.layout {
            CacheLayout::Ring { span } => Some(span),
            CacheLayout::Paged { .. } => None,
        }
    }

    /// Rows in one slot or one page.
    pub fn unit_rows(&self, capacity: &Capacity) -> usize {
        self.span().map_or(capacity.page_tokens / self.ratio(), |span| span + capacity.slack)
    }

    /// Rows in all.
    pub fn rows(&self, capacity: &Capacity) -> usize {
        self.unit_rows(capacity) * if self.span().is_some() { capacity.sequences } else { capacity.pages }
    }

    /// What its rows are stored in.
    #[inline]
    pub fn storage(&self, capacity: &Capacity) -> Storage {
        match (capacity.cache_type, self.smallest) {
            (CacheType::F32, _) | (_, Storage::F32) => Storage::F32,
            (CacheType::F16, _) => Storage::F16,
            (CacheType::Packed, smallest) => smallest,
        }
    }

    /// Bytes in a row.
    #[inline]
    pub fn row_bytes(&self, capacity: &Capacity) -> usize {
        self.storage(capacity).bytes(self.width)
    }

    /// Bytes in all.
    pub fn bytes(&self, capacity: &Capacity) -> u64 {
        self.rows(capacity) as u64 * self.row_bytes(capacity) as u64
    }

    /// The row of storage that holds a sequence's position (in a ring) or entry (in pages).
    #[inline]
    pub fn locate(&self, capacity: &Capacity, sequence: &PageTable, index: usize) -> usize {
        let unit_rows = self.unit_rows(capacity);
        let unit =
            if self.span().is_some() { sequence.slot } else { sequence.pages[index / unit_rows] as usize };
        unit * unit_rows + index % unit_rows
    }

    /// Where several of them lie, in order.
    pub fn ranges(self, capacity: &Capacity, sequence: &PageTable, indices: Range<usize>) -> Vec<CacheRange> {
        let mut ranges: Vec<CacheRange> = Vec::new();
        for row in indices.map(|index| self.locate(capacity, sequence, index)) {
            match ranges.last_mut() {
                Some(last) if last.rows.end == row => last.rows.end += 1,
                _ => ranges.push(CacheRange { cache: self, rows: row..row + 1 }),
            }
        }
        ranges
    }
}

impl CacheRange {
    /// Where these rows lie in the cache's bytes.
    pub fn bytes(&self, capacity: &Capacity) -> Range<usize> {
        let row_bytes = self.cache.row_bytes(capacity);
        self.rows.start * row_bytes..self.rows.end * row_bytes
    }
}
