//! Dequantizes a matrix tile by tile, in the order in which it is stored.
//!
//! A few tiles at a time are decoded into memory, by code that the compiler vectorises once for each instruction set.
//! If the decoders were fused with their use, the compiler would emit them byte by byte.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut, pod_read_unaligned};
use minke_formats::{Codes, Decoder, Format, TILE, Tensor};
use pulp::u32x8;

use super::floats::Rows;
use super::simd::{Lanes, Vectors};

/// Tiles that are decoded at once. Loads that were started before keep memory busy meanwhile.
const BATCH: usize = 8;
/// The software prefetch distance in bytes. It is needed because a CPU's own prefetcher stops at each memory page.
const AHEAD: usize = 4096;

/// Some rows of a matrix.
pub(super) struct Tiles<'a> {
    pub vectors: Vectors,
    pub matrix: &'a Tensor,
    pub rows: Range<usize>,
    decoder: Decoder<'a>,
}

impl<'a> Tiles<'a> {
    pub fn new(vectors: Vectors, matrix: &'a Tensor, rows: Range<usize>) -> Self {
        Self { vectors, matrix, rows, decoder: matrix.decoder() }
    }

    /// Tiles in a row.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.matrix.cols().div_ceil(TILE)
    }

    /// Splits into parts of `rows` rows, each with the index of its first row within `self`.
    pub fn split(&self, rows: usize) -> impl Iterator<Item = (usize, Self)> {
        let part = move |first: usize| Self { rows: first..self.rows.end.min(first + rows), ..*self };
        self.rows.clone().step_by(rows).map(move |first| (first - self.rows.start, part(first)))
    }

    /// Calls `each` for every tile of integer codes, with the row's index within `self` and the tile's index in the
    /// row.
    #[inline(always)]
    pub fn codes<S: Lanes>(&self, simd: S, mut each: impl FnMut(usize, usize, &Codes)) {
        let mut batch = [Codes::ZERO; BATCH];
        let is_q8_0 = self.matrix.format() == Format::Q8_0;
        self.walk(
            #[inline(always)]
            |row, tiles, ahead| {
                let stored = self.decoder.stored_from(self.rows.start + row).as_chunks().0;
                if let Some(stored) = stored.get(tiles.clone()).filter(|_| is_q8_0) {
                    for (index, bytes) in tiles.zip(stored) {
                        ahead.advance(simd);
                        each(row, index, &q8_0(simd, bytes));
                    }
                    return;
                }
                let batch = &mut batch[..tiles.len()];
                self.unpack(row, tiles.start, batch);
                for (index, codes) in tiles.zip(&*batch) {
                    ahead.advance(simd);
                    each(row, index, codes);
                }
            },
        );
    }

    /// Like [`codes`](Self::codes), but for any format, with the tile dequantized to floats.
    #[inline(always)]
    pub fn floats<S: Lanes>(&self, simd: S, mut each: impl FnMut(usize, usize, &[f32; TILE])) {
        if self.matrix.format().has_codes() {
            return self.codes(
                simd,
                #[inline(always)]
                |row, index, codes| each(row, index, &values(simd, codes)),
            );
        }
        let mut batch = Rows::new(1, BATCH * TILE);
        let is_f16 = self.matrix.format() == Format::F16;
        self.walk(
            #[inline(always)]
            |row, tiles, ahead| {
                let stored = self.decoder.stored_from(self.rows.start + row).as_chunks::<{ 2 * TILE }>().0;
                if let Some(stored) = stored.get(tiles.clone()).filter(|_| is_f16) {
                    for (index, bytes) in tiles.zip(stored) {
                        let mut values = [0.0; TILE];
                        ahead.advance(simd);
                        halves(simd, bytes, cast_slice_mut(&mut values));
                        each(row, index, &values);
                    }
                    return;
                }
                let batch = &mut batch.row_mut(0).as_chunks_mut().0[..tiles.len()];
                self.decode(row, tiles.start, batch);
                for (index, values) in tiles.zip(&*batch) {
                    ahead.advance(simd);
                    each(row, index, values);
                }
            },
        );
    }

    /// Calls `each` for every batch of tiles in every row.
    #[inline(always)]
    fn walk(&self, mut each: impl FnMut(usize, Range<usize>, &mut Ahead)) {
        let count = self.count();
        let start = self.decoder.stored_from(self.rows.start).as_ptr();
        let step = self.matrix.format().row_bytes(self.matrix.cols()).div_ceil(count);
        let mut ahead = Ahead { next: start, end: start.wrapping_add(AHEAD), step };
        for row in 0..self.rows.len() {
            for first in (0..count.div_ceil(BATCH)).map(|batch| batch * BATCH) {
                each(row, first..count.min(first + BATCH), &mut ahead);
            }
        }
    }

    #[inline(never)]
    fn unpack(&self, row: usize, first: usize, out: &mut [Codes]) {
        self.vectors.plain(
            #[inline(always)]
            || self.decoder.unpack_tiles(self.rows.start + row, first, out),
        );
    }

    #[inline(never)]
    fn decode(&self, row: usize, first: usize, out: &mut [[f32; TILE]]) {
        self.vectors.plain(
            #[inline(always)]
            || self.decoder.decode_tiles(self.rows.start + row, first, out),
        );
    }
}

/// Prefetches the tiles to come.
struct Ahead {
    next: *const u8,
    end: *const u8,
    step: usize,
}

impl Ahead {
    /// Moves the prefetch on by one tile.
    #[inline(always)]
    fn advance<S: Lanes>(&mut self, simd: S) {
        self.end = self.end.wrapping_add(self.step);
        while self.next < self.end {
            simd.prefetch(self.next);
            self.next = self.next.wrapping_add(64);
        }
    }
}

#[inline(always)]
fn values<S: Lanes>(simd: S, tile: &Codes) -> [f32; TILE] {
    let mut values = [0.0; TILE];
    for (i, vector) in cast_slice_mut::<_, S::f32s>(&mut values).iter_mut().enumerate() {
        let run = i * S::F32_LANES / 16;
        let at = i * S::F32_LANES % 16;
        let scale = simd.splat_f32s(tile.scales[run]);
        let offset = simd.splat_f32s(tile.offsets[run]);
        *vector = simd.mul_add_e_f32s(simd.widen(&tile.codes[run][at..]), scale, offset);
    }
    values
}

/// Unpacks eight Q8_0 quant blocks, each an F16 scale and 32 codes, straight into registers.
#[inline(always)]
fn q8_0<S: Lanes>(simd: S, bytes: &[u8; 8 * 34]) -> Codes {
    let mut tile = Codes::ZERO;
    let mut scales = [0u32; 8];
    let places = cast_slice_mut::<_, u32x8>(&mut tile.codes).iter_mut().zip(&mut scales);
    for ((codes, scale), block) in places.zip(bytes.as_chunks::<34>().0) {
        *codes = pod_read_unaligned(&block[2..]);
        // Once for each of the block's two runs.
        *scale = u32::from(pod_read_unaligned::<u16>(&block[..2])) * 0x1_0001;
    }
    halves(simd, cast_slice(&scales), cast_slice_mut(&mut tile.scales));
    tile
}

/// Fills `out` from F16.
#[inline(always)]
pub(super) fn halves<S: Lanes>(simd: S, bytes: &[u8], out: &mut [S::f32s]) {
    for (vector, bytes) in out.iter_mut().zip(bytes.chunks_exact(2 * S::F32_LANES)) {
        *vector = simd.halves(bytes);
    }
}
