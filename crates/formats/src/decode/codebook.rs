//! ggml's IQ formats, whose codes are indices into a codebook. All but IQ1_M start with an F16 factor.

use super::{field, half, half_at, u16_at, u32_at};
use crate::codebooks;

#[inline(always)]
fn eights(out: &mut [f32; 256]) -> impl Iterator<Item = (usize, &mut [f32; 8])> {
    out.as_chunks_mut().0.iter_mut().enumerate()
}

/// A bit of `signs` makes its coordinate negative.
#[inline(always)]
fn signed(scale: f32, point: [i8; 8], signs: u8, out: &mut [f32; 8]) {
    let signs = SIGNS[usize::from(signs)];
    for j in 0..8 {
        out[j] = scale * f32::from(point[j]) * signs[j];
    }
}

static SIGNS: [[f32; 8]; 256] = {
    let mut signs = [[1.0; 8]; 256];
    let mut i = 0;
    while i < 256 * 8 {
        if (i / 8) >> (i % 8) & 1 == 1 {
            signs[i / 8][i % 8] = -1.0;
        }
        i += 1;
    }
    signs
};

/// Seven signs, and an eighth that makes the number of minuses even.
#[inline(always)]
fn even(bits: u32) -> u8 {
    static ALL: [u8; 128] = {
        let (mut all, mut seven) = ([0; 128], 0u8);
        while seven < 128 {
            all[seven as usize] = seven | (seven.count_ones() << 7) as u8;
            seven += 1;
        }
        all
    };
    ALL[bits as usize & 127]
}

#[inline(always)]
fn join(first: [i8; 4], second: [i8; 4]) -> [i8; 8] {
    bytemuck::cast([first, second])
}

/// The `index`th nibble from `at` on, low ones first.
#[inline(always)]
fn nibble(block: &[u8], at: usize, index: usize) -> i32 {
    field(block[at + index / 2], index % 2 * 4, 4)
}

/// Bit 3 of `high` moves the point down by an eighth, not up. The bits below it are the index's highest.
#[inline(always)]
fn ternary(scale: f32, low: u8, high: i32, out: &mut [f32; 8]) {
    let point = codebooks::IQ1[usize::from(low) | (high as usize & 7) << 8];
    let shift = if high & 8 == 0 { 0.125 } else { -0.125 };
    for j in 0..8 {
        out[j] = scale * (f32::from(point[j]) + shift);
    }
}

/// 32 low index bytes; for each 32 values, 16 bits: four times 3 high index bits, a 3-bit scale and the shift.
#[inline(always)]
pub(super) fn iq1_s(block: &[u8; 50], out: &mut [f32; 256]) {
    let factor = half_at(block, 0);
    for (i, values) in eights(out) {
        let word = i32::from(u16_at(block, 34 + i / 4 * 2));
        let high = ((word >> (i % 4 * 3)) & 7) | (word >> 15 << 3);
        ternary(factor * (2 * ((word >> 12) & 7) + 1) as f32, block[2 + i], high, values);
    }
}

/// 32 low index bytes; a nibble of high bits and shift for each; four times 16 bits, which hold four 3-bit scales
/// under a nibble of the F16 factor.
#[inline(always)]
pub(super) fn iq1_m(block: &[u8; 56], out: &mut [f32; 256]) {
    let mut factor = 0;
    for part in 0..4 {
        factor |= u16_at(block, 48 + 2 * part) >> 12 << (4 * part);
    }
    for (i, values) in eights(out) {
        let own = (u16_at(block, 48 + i / 8 * 2) >> (i / 2 % 4 * 3)) & 7;
        ternary(half(factor) * f32::from(2 * own + 1), block[i], nibble(block, 32, i), values);
    }
}

/// For each 32 values, four indices, and a word of four 7-bit sign sets under a 4-bit scale.
#[inline(always)]
pub(super) fn iq2_xxs(block: &[u8; 66], out: &mut [f32; 256]) {
    let factor = half_at(block, 0);
    for (group, values) in block[2..].as_chunks::<8>().0.iter().zip(out.as_chunks_mut::<32>().0) {
        let word = u32_at(group, 4);
        let scale = factor * (0.5 + (word >> 28) as f32) * 0.25;
        for (i, values) in values.as_chunks_mut().0.iter_mut().enumerate() {
            signed(scale, codebooks::IQ2_XXS[usize::from(group[i])], even(word >> (7 * i)), values);
        }
    }
}

/// For each 8 values, a 9-bit index under 7 signs; then a 4-bit scale for each 16.
#[inline(always)]
pub(super) fn iq2_xs(block: &[u8; 74], out: &mut [f32; 256]) {
    let factor = half_at(block, 0);
    for (i, values) in eights(out) {
        let (code, scale) =
            (u16_at(block, 2 + 2 * i), factor * (0.5 + nibble(block, 66, i / 2) as f32) * 0.25);
        signed(scale, codebooks::IQ2_XS[usize::from(code & 511)], even(u32::from(code >> 9)), values);
    }
}

/// 32 low index bytes; 32 bytes of signs; 2 high bits for each index; a 4-bit scale for each 16 values.
#[inline(always)]
pub(super) fn iq2_s(block: &[u8; 82], out: &mut [f32; 256]) {
    let factor = half_at(block, 0);
    for (i, values) in eights(out) {
        let index = usize::from(block[2 + i]) | (field(block[66 + i / 4], i % 4 * 2, 2) as usize) << 8;
        let scale = factor * (0.5 + nibble(block, 74, i / 2) as f32) * 0.25;
        signed(scale, codebooks::IQ2_S[index], block[34 + i], values);
    }
}

/// 64 indices of four values each; for each 32 values, a word of signs and scale as in IQ2_XXS.
#[inline(always)]
pub(super) fn iq3_xxs(block: &[u8; 98], out: &mut [f32; 256]) {
    let (factor, book) = (half_at(block, 0), &codebooks::IQ3_XXS);
    for (i, values) in eights(out) {
        let word = u32_at(block, 66 + i / 4 * 4);
        let point = join(book[usize::from(block[2 + 2 * i])], book[usize::from(block[3 + 2 * i])]);
        signed(factor * (0.5 + (word >> 28) as f32) * 0.5, point, even(word >> (i % 4 * 7)), values);
    }
}

/// 64 low index bytes; a high bit for each; 32 bytes of signs; a 4-bit scale for each 32 values.
#[inline(always)]
pub(super) fn iq3_s(block: &[u8; 110], out: &mut [f32; 256]) {
    let (factor, book) = (half_at(block, 0), &codebooks::IQ3_S);
    for (i, values) in eights(out) {
        let high = field(block[66 + i / 4], i % 4 * 2, 2) as usize;
        let first = book[usize::from(block[2 + 2 * i]) | (high & 1) << 8];
        let second = book[usize::from(block[3 + 2 * i]) | (high >> 1) << 8];
        signed(
            factor * (1 + 2 * nibble(block, 106, i / 4)) as f32,
            join(first, second),
            block[74 + i],
            values,
        );
    }
}

/// Byte j holds the levels of values j and j + 16.
#[inline(always)]
fn levels(scale: f32, pairs: &[u8], out: &mut [f32; 32]) {
    for j in 0..16 {
        out[j] = scale * f32::from(codebooks::IQ4[usize::from(pairs[j] & 15)]);
        out[j + 16] = scale * f32::from(codebooks::IQ4[usize::from(pairs[j] >> 4)]);
    }
}

/// Nothing but levels.
#[inline(always)]
pub(super) fn iq4_nl(block: &[u8; 18], out: &mut [f32; 32]) {
    levels(half_at(block, 0), &block[2..], out);
}

/// A 6-bit scale around 32 for each 32 values, the high pairs before the low nibbles; then the levels.
#[inline(always)]
pub(super) fn iq4_xs(block: &[u8; 136], out: &mut [f32; 256]) {
    let factor = half_at(block, 0);
    for (i, values) in out.as_chunks_mut().0.iter_mut().enumerate() {
        let own = nibble(block, 4, i) + 16 * field(block[2 + i / 4], i % 4 * 2, 2);
        levels(factor * (own - 32) as f32, &block[8 + 16 * i..], values);
    }
}
