//! One decoder a format. All are inlined, so a caller compiled for wider SIMD gets them vectorised.

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::{Format, codebooks};

/// Decodes one row. `scales` holds the row's separate scales, if the format has any.
#[inline(always)]
pub(crate) fn row(format: Format, data: &[u8], scales: &[u8], out: &mut [f32]) {
    match format {
        Format::F32 => scalars(data, out, f32::from_le_bytes),
        Format::F16 => halves(data, out),
        Format::BF16 => scalars(data, out, |b| f32::from_bits(u32::from(u16::from_le_bytes(b)) << 16)),
        Format::Q8_0 => blocks(data, out, q8_0),
        Format::Q2_K => blocks(data, out, q2_k),
        Format::IQ2_XXS => blocks(data, out, iq2_xxs),
        Format::MXFP4 => blocks(data, out, mxfp4),
        Format::FP8 { tile } => fp8(data, scales, tile.into(), out),
        Format::FP4 => fp4(data, scales, out),
        Format::I32 => scalars(data, out, |b| i32::from_le_bytes(b) as f32),
        Format::I64 => scalars(data, out, |b| i64::from_le_bytes(b) as f32),
    }
}

#[inline(always)]
fn scalars<const BYTES: usize>(data: &[u8], out: &mut [f32], decode: impl Fn([u8; BYTES]) -> f32) {
    for (bytes, value) in data.as_chunks().0.iter().zip(out) {
        *value = decode(*bytes);
    }
}

#[inline(always)]
fn blocks<const BYTES: usize, const VALUES: usize>(
    data: &[u8],
    out: &mut [f32],
    decode: impl Fn(&[u8; BYTES], &mut [f32; VALUES]),
) {
    for (block, values) in data.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        decode(block, values);
    }
}

#[inline(always)]
fn halves(data: &[u8], out: &mut [f32]) {
    match bytemuck::try_cast_slice::<u8, f16>(data) {
        Ok(aligned) => aligned.convert_to_f32_slice(out),
        Err(_) => scalars(data, out, |b| f16::from_le_bytes(b).to_f32()),
    }
}

#[inline(always)]
fn half_at(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32_const()
}

/// 2^(byte - 127).
#[inline(always)]
fn e8m0(byte: u8) -> f32 {
    f32::from_bits((u32::from(byte) << 23).max(1 << 22))
}

/// A sign bit above `EXPONENT` and `MANTISSA` bits, with subnormals and no infinities.
#[inline(always)]
fn minifloat<const EXPONENT: u32, const MANTISSA: u32>(code: u8) -> f32 {
    let bias = (1 << (EXPONENT - 1)) - 1;
    let sign = u32::from(code) >> (EXPONENT + MANTISSA) << 31;
    let magnitude = u32::from(code) & ((1 << (EXPONENT + MANTISSA)) - 1);
    let normal = f32::from_bits((magnitude << (23 - MANTISSA)) + ((127 - bias) << 23));
    let subnormal = magnitude as i32 as f32 / (1 << (bias - 1 + MANTISSA)) as f32;
    f32::from_bits(sign | if magnitude >> MANTISSA == 0 { subnormal } else { normal }.to_bits())
}

/// An F16 scale, then 32 signed bytes.
#[inline(always)]
fn q8_0(block: &[u8; 34], out: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    for (value, &code) in out.iter_mut().zip(&block[2..]) {
        *value = scale * f32::from(code as i8);
    }
}

/// 16 bytes, each a run's 4-bit scale and minimum; 64 bytes of codes; then F16 factors for the scales
/// and the minima. Each half of the codes holds 128 values as four 2-bit planes of 32.
#[inline(always)]
fn q2_k(block: &[u8; 84], out: &mut [f32; 256]) {
    let (scales, minima) = (half_at(block, 80), half_at(block, 82));
    for (run, values) in out.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        let scale = scales * f32::from(block[run] & 15);
        let minimum = minima * f32::from(block[run] >> 4);
        let codes = &block[16 + run / 8 * 32 + run % 2 * 16..][..16];
        for (value, &code) in values.iter_mut().zip(codes) {
            *value = scale * ((i32::from(code) >> (run & 6)) & 3) as f32 - minimum;
        }
    }
}

/// An F16 scale, then eight groups of 32 values: four grid indices, and a word of four 7-bit sign sets
/// under a 4-bit scale. The eighth sign makes the number of minuses even.
#[inline(always)]
fn iq2_xxs(block: &[u8; 66], out: &mut [f32; 256]) {
    let scale = half_at(block, 0);
    for (group, values) in block[2..].as_chunks::<8>().0.iter().zip(out.as_chunks_mut::<32>().0) {
        let word = u32::from_le_bytes([group[4], group[5], group[6], group[7]]);
        let scale = scale * (0.5 + (word >> 28) as f32) * 0.25;
        for (i, values) in values.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let point = &codebooks::IQ2_XXS[usize::from(group[i])];
            let signs = &EVEN_SIGNS[(word >> (7 * i)) as usize & 127];
            *values = std::array::from_fn(|j| scale * f32::from(point[j]) * signs[j]);
        }
    }
}

static EVEN_SIGNS: [[f32; 8]; 128] = {
    let mut signs = [[1.0; 8]; 128];
    let mut i = 0usize;
    while i < 128 * 8 {
        let bits = (i / 8) | ((i / 8).count_ones() as usize & 1) << 7;
        if bits >> (i % 8) & 1 == 1 {
            signs[i / 8][i % 8] = -1.0;
        }
        i += 1;
    }
    signs
};

/// An E8M0 scale, then 16 bytes of E2M1: byte j holds values j and j + 16.
#[inline(always)]
fn mxfp4(block: &[u8; 17], out: &mut [f32; 32]) {
    let scale = e8m0(block[0]);
    for (j, &pair) in block[1..].iter().enumerate() {
        out[j] = scale * minifloat::<2, 1>(pair & 15);
        out[j + 16] = scale * minifloat::<2, 1>(pair >> 4);
    }
}

/// Pairs of E2M1, the even column in the low nibble.
#[inline(always)]
fn fp4(data: &[u8], scales: &[u8], out: &mut [f32]) {
    let blocks = data.as_chunks::<16>().0.iter().zip(scales);
    for ((pairs, &scale), values) in blocks.zip(out.as_chunks_mut::<32>().0) {
        let codes: [u8; 32] = std::array::from_fn(|j| pairs[j / 2] >> (j % 2 * 4) & 15);
        *values = codes.map(|code| e8m0(scale) * minifloat::<2, 1>(code));
    }
}

/// E4M3. Its two NaN codes, which no weight has, read as ±480.
#[inline(always)]
fn fp8(data: &[u8], scales: &[u8], tile: usize, out: &mut [f32]) {
    for ((codes, &scale), values) in data.chunks(tile).zip(scales).zip(out.chunks_mut(tile)) {
        for (value, &code) in values.iter_mut().zip(codes) {
            *value = e8m0(scale) * minifloat::<4, 3>(code);
        }
    }
}
