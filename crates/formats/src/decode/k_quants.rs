//! ggml's blocks of 256 values, whose runs of 16 or 32 have small scales of their own under an F16 one.
//!
//! Codes lie in planes: a stretch of bytes holds consecutive values in its lowest bits, the next ones above them.

use super::{field, half_at};

#[inline(always)]
fn runs(out: &mut [f32; 256]) -> impl Iterator<Item = (usize, &mut [f32; 16])> {
    out.as_chunks_mut().0.iter_mut().enumerate()
}

/// The 16 bytes from `at` on, by value: nothing can then alias them.
#[inline(always)]
fn sixteen(block: &[u8], at: usize) -> [u8; 16] {
    block[at..at + 16].as_chunks().0[0]
}

/// A 4-bit scale and minimum for each run; twice four 2-bit planes of 32; F16 factors for scales and minima.
#[inline(always)]
pub(super) fn q2_k(block: &[u8; 84], out: &mut [f32; 256]) {
    let (scales, minima) = (half_at(block, 80), half_at(block, 82));
    for (run, values) in runs(out) {
        let (scale, minimum) = (scales * f32::from(block[run] & 15), minima * f32::from(block[run] >> 4));
        let codes = sixteen(block, 16 + run / 8 * 32 + run % 2 * 16);
        for j in 0..16 {
            values[j] = scale * field(codes[j], run & 6, 2) as f32 - minimum;
        }
    }
}

/// Eight planes of third bits; codes as in Q2_K, now around 4; each run's 6-bit scale around 32, as eight bytes of
/// nibbles and four of pairs; an F16 factor.
#[inline(always)]
pub(super) fn q3_k(block: &[u8; 110], out: &mut [f32; 256]) {
    let factor = half_at(block, 108);
    for (run, values) in runs(out) {
        let own =
            field(block[96 + run % 8], run / 8 * 4, 4) + 16 * field(block[104 + run % 4], run / 4 * 2, 2);
        let scale = factor * (own - 32) as f32;
        let (low, high) = (sixteen(block, 32 + run / 8 * 32 + run % 2 * 16), sixteen(block, run % 2 * 16));
        for j in 0..16 {
            values[j] = scale * (field(low[j], run & 6, 2) + 4 * field(high[j], run / 2, 1) - 4) as f32;
        }
    }
}

/// The scale and minimum of the `group`th 32 values of Q4_K and Q5_K. Both start with two F16 factors, then eight
/// 6-bit scales and minima in 12 bytes: the last four of each take the spare bits of the first four.
#[inline(always)]
fn scale_and_minimum(block: &[u8], group: usize) -> (f32, f32) {
    let (a, b, c) = (block[4 + group % 4], block[8 + group % 4], block[12 + group % 4]);
    let (scale, minimum) =
        if group < 4 { (a & 63, b & 63) } else { ((c & 15) | (a >> 6 << 4), (c >> 4) | (b >> 6 << 4)) };
    (half_at(block, 0) * f32::from(scale), half_at(block, 2) * f32::from(minimum))
}

/// The scales, then four times two 4-bit planes of 32.
#[inline(always)]
pub(super) fn q4_k(block: &[u8; 144], out: &mut [f32; 256]) {
    for (run, values) in runs(out) {
        let (scale, minimum) = scale_and_minimum(block, run / 2);
        let codes = sixteen(block, 16 + run / 4 * 32 + run % 2 * 16);
        for j in 0..16 {
            values[j] = scale * field(codes[j], run / 2 % 2 * 4, 4) as f32 - minimum;
        }
    }
}

/// As Q4_K, with eight planes of fifth bits before the codes.
#[inline(always)]
pub(super) fn q5_k(block: &[u8; 176], out: &mut [f32; 256]) {
    for (run, values) in runs(out) {
        let (scale, minimum) = scale_and_minimum(block, run / 2);
        let (low, high) =
            (sixteen(block, 48 + run / 4 * 32 + run % 2 * 16), sixteen(block, 16 + run % 2 * 16));
        for j in 0..16 {
            let code = field(low[j], run / 2 % 2 * 4, 4) + 16 * field(high[j], run / 2, 1);
            values[j] = scale * code as f32 - minimum;
        }
    }
}

/// Twice two 4-bit planes of 64; twice four 2-bit planes of 32, for codes around 32; a signed byte of scale for
/// each run; an F16 factor.
#[inline(always)]
pub(super) fn q6_k(block: &[u8; 210], out: &mut [f32; 256]) {
    let factor = half_at(block, 208);
    for (run, values) in runs(out) {
        let scale = factor * f32::from(block[192 + run] as i8);
        let low = sixteen(block, run / 8 * 64 + run % 4 * 16);
        let high = sixteen(block, 128 + run / 8 * 32 + run % 2 * 16);
        for j in 0..16 {
            values[j] = scale * (field(low[j], run & 4, 4) + 16 * field(high[j], run & 6, 2) - 32) as f32;
        }
    }
}
