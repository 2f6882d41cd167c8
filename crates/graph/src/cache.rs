//! The KV cache's layout: paged entries, and ring buffers for sliding windows and compressor state.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{CacheType, PageTable, Storage};

/// How a cache keeps its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CacheLayout {
    /// A ring buffer for each sequence, as for a sliding window: a row for each position, of which only the last `span`
    /// are read.
    Ring {
        /// Positions that a token reads, its own included.
        span: usize,
    },
    /// Append-only entries in KV pages, which a [`PageTable`] maps.
    Paged {
        /// The compression ratio: positions that make one entry. 1 for an ordinary KV cache.
        ratio: usize,
    },
}

/// One tensor of the KV cache: rows of `width` values for every sequence, which outlive a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    /// Its index in [`Resources`](crate::Resources).
    pub id: usize,
    /// Values in a row.
    pub width: usize,
    /// Whether the rows are in pages or in ring buffers.
    pub layout: CacheLayout,
    /// The most compact storage that its rows may have. [`CacheType::Packed`] uses it.
    pub smallest: Storage,
}

/// The sizes of the caches, fixed at load.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Capacity {
    /// Sequence slots in each ring buffer: the most sequences that can run at once.
    pub sequences: usize,
    /// KV pages in the page pool.
    pub pages: usize,
    /// Positions in a page: a multiple of every compression ratio.
    pub page_tokens: usize,
    /// Ring buffer rows beyond the span, and so the most rows that a sequence may have in a step. A step therefore
    /// overwrites nothing that was live before it, and a snapshot can be taken at any of its positions.
    pub slack: usize,
    /// The KV cache's quantization.
    pub cache_type: CacheType,
}

/// Consecutive rows of a cache's storage.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CacheRange {
    /// The cache that the rows are in.
    pub cache: Cache,
    /// Rows as [`Cache::locate`] counts them.
    pub rows: Range<usize>,
}

impl Cache {
    /// The compression ratio: positions for each row.
    pub fn ratio(&self) -> usize {
        match self.layout {
            CacheLayout::Ring { .. } => 1,
            CacheLayout::Paged { ratio } => ratio,
        }
    }

    /// For a ring buffer, how many of the latest rows are read; `None` for a paged cache.
    pub fn span(&self) -> Option<usize> {
        match self.layout {
            CacheLayout::Ring { span } => Some(span),
            CacheLayout::Paged { .. } => None,
        }
    }

    /// Rows in one sequence slot of a ring buffer, or in one page.
    pub fn unit_rows(&self, capacity: &Capacity) -> usize {
        self.span().map_or(capacity.page_tokens / self.ratio(), |span| span + capacity.slack)
    }

    /// Rows in all sequence slots or pages.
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

    /// Bytes in all sequence slots or pages.
    pub fn bytes(&self, capacity: &Capacity) -> u64 {
        self.rows(capacity) as u64 * self.row_bytes(capacity) as u64
    }

    /// The row of storage that holds a sequence's position (in a ring buffer) or entry (in pages).
    #[inline]
    pub fn locate(&self, capacity: &Capacity, sequence: &PageTable, index: usize) -> usize {
        let unit_rows = self.unit_rows(capacity);
        let unit =
            if self.span().is_some() { sequence.slot } else { sequence.pages[index / unit_rows] as usize };
        unit * unit_rows + index % unit_rows
    }

    /// The rows of storage that hold these positions or entries of a sequence, in order.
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
