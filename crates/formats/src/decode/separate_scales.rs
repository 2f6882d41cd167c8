//! The quantization formats of safetensors files, whose scales are stored separately from their codes.

use super::scalars::{bf16_to_f32, e4m3, e8m0, half_at, sixteen, twice_e2m1, u16_at, u32_at};
use super::{Codes, TILE};
use crate::{Scale, Scaling, Tensor};

/// A tensor's planes of scales and biases, and the position of the tile that is being decoded.
#[derive(Clone, Copy)]
pub(super) struct SeparateScales<'a> {
    planes: [&'a [u8]; 2],
    kind: Scale,
    /// log2 of the number of rows, and of columns, that share a scale.
    shifts: [u32; 2],
    /// Scales in a row.
    width: usize,
    row: usize,
    tile: usize,
}

impl<'a> SeparateScales<'a> {
    #[inline(always)]
    pub fn of(tensor: &'a Tensor) -> Self {
        let unscaled = Scaling { rows: 1, cols: 1, scale: Scale::F32, planes: 0 };
        let Scaling { rows, cols, scale: kind, .. } = tensor.format().scaling().unwrap_or(unscaled);
        let planes = [1, 2].map(|plane| tensor.planes().get(plane).map_or(&[][..], |plane| plane));
        let shifts = [rows.ilog2(), cols.ilog2()];
        let width = tensor.cols().div_ceil(cols);
        Self { planes, kind, shifts, width, row: 0, tile: 0 }
    }

    #[inline(always)]
    pub fn at(self, row: usize, tile: usize) -> Self {
        Self { row, tile, ..self }
    }

    /// The scale (plane 0) or bias (plane 1) of each run of the tile. `N` consecutive runs are known to share one.
    #[inline(always)]
    fn runs<const N: usize>(self, plane: usize) -> [f32; 16] {
        let bytes = self.planes[plane];
        let first = (self.row >> self.shifts[0]) * self.width;
        let mut values = [0.0; 16];
        for group in 0..16 / N {
            let index = first + ((TILE * self.tile + 16 * N * group) >> self.shifts[1]).min(self.width - 1);
            values.as_chunks_mut().0[group] = [match self.kind {
                Scale::E8M0 => e8m0(bytes[index]),
                Scale::BF16 => bf16_to_f32(u16_at(bytes, 2 * index)),
                Scale::F16 => half_at(bytes, 2 * index),
                Scale::F32 => f32::from_bits(u32_at(bytes, 4 * index)),
            }; N];
        }
        values
    }
}

/// FP8: a byte of E4M3 for each value.
#[inline(always)]
pub(super) fn fp8(bytes: &[u8; TILE], separate: SeparateScales, out: &mut [f32; TILE]) {
    let scales = separate.runs::<1>(0);
    for run in 0..16 {
        let codes = sixteen(bytes, 16 * run);
        for j in 0..16 {
            out[16 * run + j] = scales[run] * e4m3(codes[j]);
        }
    }
}

/// FP4: a nibble of E2M1 for each value, low nibble first.
#[inline(always)]
pub(super) fn fp4(bytes: &[u8; TILE / 2], separate: SeparateScales, out: &mut Codes) {
    let scales = separate.runs::<2>(0);
    let codes = out.codes.as_flattened_mut();
    for j in 0..TILE / 2 {
        codes[2 * j] = twice_e2m1(bytes[j] & 15);
        codes[2 * j + 1] = twice_e2m1(bytes[j] >> 4);
    }
    for run in 0..16 {
        out.scales[run] = 0.5 * scales[run];
    }
}

/// MLX's affine quantization: codes of `BITS` bits, tightly packed from the lowest bit up.
#[inline(always)]
pub(super) fn affine<const BITS: usize>(bytes: &[u8], separate: SeparateScales, out: &mut Codes) {
    out.scales = separate.runs::<2>(0);
    out.offsets = separate.runs::<2>(1);
    for (eight, codes) in
        bytes.as_chunks::<BITS>().0.iter().zip(out.codes.as_flattened_mut().as_chunks_mut().0)
    {
        let mut word = [0; 8];
        word[..BITS].copy_from_slice(eight);
        // Halves, then quarters, then eighths move apart, until each code has a byte.
        let mut word = u64::from_le_bytes(word);
        for (count, places) in [(4, 1), (2, 0x1_0000_0001), (1, 0x1_0001_0001_0001u64)] {
            let low = ((1 << (count * BITS)) - 1) * places;
            word = (word & low) | ((word >> (count * BITS)) & low) << (8 * count);
        }
        *codes = bytemuck::cast::<_, [i8; 8]>(word.to_le_bytes());
    }
}

/// MLX's affine quantization with 8 bits. Its codes do not fit an `i8`, so it decodes straight to floats.
#[inline(always)]
pub(super) fn affine_bytes(bytes: &[u8; TILE], separate: SeparateScales, out: &mut [f32; TILE]) {
    let scales = separate.runs::<2>(0);
    let biases = separate.runs::<2>(1);
    for run in 0..16 {
        let codes = sixteen(bytes, 16 * run);
        for j in 0..16 {
            out[16 * run + j] = scales[run] * f32::from(codes[j]) + biases[run];
        }
    }
}
