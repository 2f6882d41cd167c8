//! ggml's K-quants: super-blocks of 256 values, in which each 16 or 32 values have a small integer scale under one F16
//! factor.
//!
//! Codes are stored in bit planes: a stretch of bytes holds consecutive values in its lowest bits, and the next values
//! in the bits above.

use super::Codes;
use super::scalars::{field, half_at, sixteen};

/// Adds planes of `BITS` bits to the codes, from their bit `shift` on. Each stretch of `STRETCH` bytes is split up in turn.
#[inline(always)]
fn add_planes<const BITS: usize, const STRETCH: usize>(bytes: &[u8], shift: usize, out: &mut Codes) {
    let planes = out.codes.as_flattened_mut().as_chunks_mut::<STRETCH>().0;
    for plane in 0..256 / STRETCH {
        let stretch = bytes.as_chunks::<STRETCH>().0[plane * BITS / 8];
        for j in 0..STRETCH {
            planes[plane][j] += field(stretch[j], plane * BITS % 8, BITS) << shift;
        }
    }
}

/// 16 bytes with a 4-bit scale and minimum for each run; two stretches of 32 bytes, with four 2-bit planes each; F16
/// factors for the scales and for the minima.
#[inline(always)]
pub(super) fn q2_k(block: &[u8; 84], out: &mut Codes) {
    let packed = sixteen(block, 0);
    let scale_factor = half_at(block, 80);
    let minimum_factor = half_at(block, 82);
    for run in 0..16 {
        out.scales[run] = scale_factor * f32::from(packed[run] & 15);
        out.offsets[run] = -minimum_factor * f32::from(packed[run] >> 4);
    }
    out.codes = [[0; 16]; 16];
    add_planes::<2, 32>(&block[16..], 0, out);
}

/// 32 bytes with the codes' third bits; their low bits as in Q2_K, the whole code biased by 4; each run's 6-bit scale,
/// biased by 32, as eight bytes of low nibbles and four of high bit pairs; an F16 factor.
#[inline(always)]
pub(super) fn q3_k(block: &[u8; 110], out: &mut Codes) {
    let factor = half_at(block, 108);
    for run in 0..16 {
        let sub_scale =
            field(block[96 + run % 8], run / 8 * 4, 4) + 16 * field(block[104 + run % 4], run / 4 * 2, 2);
        out.scales[run] = factor * f32::from(sub_scale - 32);
    }
    out.codes = [[-4; 16]; 16];
    add_planes::<2, 32>(&block[32..], 0, out);
    add_planes::<1, 32>(block, 2, out);
}

/// Q4_K and Q5_K start with two F16 factors, then 12 bytes with a 6-bit scale and minimum for each 32 values. The last
/// four scales and minima keep their high bits in the spare bits of the first four.
#[inline(always)]
fn scales_and_minima(block: &[u8], out: &mut Codes) {
    out.codes = [[0; 16]; 16];
    for group in 0..8 {
        let scale_byte = block[4 + group % 4];
        let minimum_byte = block[8 + group % 4];
        let low_nibbles = block[12 + group % 4];
        let (scale, minimum) = if group < 4 {
            (scale_byte & 63, minimum_byte & 63)
        } else {
            ((low_nibbles & 15) | (scale_byte >> 6 << 4), (low_nibbles >> 4) | (minimum_byte >> 6 << 4))
        };
        out.scales.as_chunks_mut().0[group] = [half_at(block, 0) * f32::from(scale); 2];
        out.offsets.as_chunks_mut().0[group] = [-half_at(block, 2) * f32::from(minimum); 2];
    }
}

/// The scales and minima, then four stretches of 32 bytes, with two 4-bit planes each.
#[inline(always)]
pub(super) fn q4_k(block: &[u8; 144], out: &mut Codes) {
    scales_and_minima(block, out);
    add_planes::<4, 32>(&block[16..], 0, out);
}

/// As Q4_K, with eight planes of fifth bits before the codes.
#[inline(always)]
pub(super) fn q5_k(block: &[u8; 176], out: &mut Codes) {
    scales_and_minima(block, out);
    add_planes::<4, 32>(&block[48..], 0, out);
    add_planes::<1, 32>(&block[16..], 4, out);
}

/// Two stretches of 64 bytes with the low 4 bits, and two of 32 bytes with the high 2 bits, of codes biased by 32; a
/// signed byte of scale for each run; an F16 factor.
#[inline(always)]
pub(super) fn q6_k(block: &[u8; 210], out: &mut Codes) {
    let sub_scales = sixteen(block, 192);
    let factor = half_at(block, 208);
    for run in 0..16 {
        out.scales[run] = factor * f32::from(sub_scales[run] as i8);
    }
    out.codes = [[-32; 16]; 16];
    add_planes::<4, 64>(block, 0, out);
    add_planes::<2, 32>(&block[128..], 4, out);
}
