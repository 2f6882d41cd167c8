//! Walks through a matrix tile by tile, in the order in which it is stored.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use minke_formats::{Codes, Decoder, TILE, Tensor};

use crate::fast::simd::{CACHE_LINE, Lanes, Vectors};

/// The software prefetch distance in bytes. It is needed because a CPU's own prefetcher stops at each memory page.
const AHEAD: usize = 2048;

/// Some rows of a matrix.
pub(in crate::fast) struct WeightRows<'a> {
    pub vectors: Vectors,
    pub matrix: &'a Tensor,
    pub rows: Range<usize>,
    decoder: Decoder<'a>,
    /// WeightRows in a row.
    count: usize,
    /// Stored bytes in a tile.
    tile_bytes: usize,
}

/// A form in which the inner loops get 256 weights: their stored bytes, or what the format's decoder makes of those.
pub(super) trait Tile: Sized {
    /// The cache lines that the stored tile may take.
    const LINES: usize;

    /// The tiles of a row of the matrix, in `buffer` unless they can be used in place. If the last tile is partial, its
    /// remainder holds whatever follows the row.
    fn row<'a>(weights: &WeightRows<'a>, row: usize, buffer: &'a mut Vec<Self>) -> &'a [Self];
}

impl<'a> WeightRows<'a> {
    pub fn new(vectors: Vectors, matrix: &'a Tensor, rows: Range<usize>) -> Self {
        let count = matrix.cols().div_ceil(TILE);
        let tile_bytes = matrix.format().row_bytes(TILE);
        Self { vectors, matrix, rows, decoder: matrix.decoder(), count, tile_bytes }
    }

    /// Calls `each` for every tile of a row with the tile's index, and prefetches the bytes to come. `row` counts from the
    /// first of [`rows`](Self::rows).
    #[inline(always)]
    pub(super) fn walk<S: Lanes, T: Tile>(
        &self,
        simd: S,
        row: usize,
        buffer: &mut Vec<T>,
        mut each: impl FnMut(usize, &T),
    ) {
        let row = self.rows.start + row;
        let mut ahead = self.decoder.stored_from(row).as_ptr().wrapping_add(AHEAD);
        for (index, tile) in T::row(self, row, buffer).iter().enumerate() {
            for line in 0..T::LINES {
                simd.prefetch(ahead.wrapping_add(CACHE_LINE * line));
            }
            ahead = ahead.wrapping_add(self.tile_bytes);
            each(index, tile);
        }
    }
}

impl<const BYTES: usize> Tile for [u8; BYTES] {
    const LINES: usize = BYTES.div_ceil(CACHE_LINE);

    #[inline(always)]
    fn row<'a>(weights: &WeightRows<'a>, row: usize, buffer: &'a mut Vec<Self>) -> &'a [Self] {
        let stored = weights.decoder.stored_from(row);
        match stored.get(..weights.count * BYTES) {
            Some(whole) => whole.as_chunks().0,
            None => padded(stored, weights.count, buffer),
        }
    }
}

/// Copies the end of a tensor, which is less than `count` tiles, and adds zeros.
#[cold]
fn padded<'a, const BYTES: usize>(
    stored: &[u8],
    count: usize,
    buffer: &'a mut Vec<[u8; BYTES]>,
) -> &'a [[u8; BYTES]] {
    *buffer = vec![[0; BYTES]; count];
    buffer.as_flattened_mut()[..stored.len()].copy_from_slice(stored);
    buffer
}

// The decoders below run apart from the inner loops, and write a row to memory. The compiler then vectorises them, once for
// each instruction set. If they were fused with their use, it would emit them byte by byte.

impl Tile for Codes {
    const LINES: usize = 4;

    #[inline(never)]
    fn row<'a>(weights: &WeightRows<'a>, row: usize, buffer: &'a mut Vec<Self>) -> &'a [Self] {
        buffer.resize(weights.count, Codes::ZERO);
        weights.vectors.plain(
            #[inline(always)]
            || weights.decoder.unpack_tiles(row, 0, buffer),
        );
        buffer
    }
}

/// A tile that was dequantized to floats.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Values(pub [f32; TILE]);

impl Tile for Values {
    const LINES: usize = 4;

    #[inline(never)]
    fn row<'a>(weights: &WeightRows<'a>, row: usize, buffer: &'a mut Vec<Self>) -> &'a [Self] {
        buffer.resize(weights.count, Self::zeroed());
        weights.vectors.plain(
            #[inline(always)]
            || weights.decoder.decode_tiles(row, 0, bytemuck::cast_slice_mut(buffer)),
        );
        buffer
    }
}
