//! ggml's IQ formats, whose codes are indices into a codebook. All but IQ1_M start with an F16 factor.

use super::Codes;
use super::scalars::{f16_to_f32, field, half_at, sixteen, u16_at, u32_at};
use crate::codebooks;

/// The codes of values `8 * i..8 * (i + 1)`.
#[inline(always)]
fn eight_codes(out: &mut Codes, i: usize) -> &mut [i8; 8] {
    &mut out.codes.as_flattened_mut().as_chunks_mut().0[i]
}

/// A table that expands each bit of its index to a byte mask: 0 for plus, -1 for minus. With `even`, the index has 7
/// bits and the eighth is their parity, so that the number of minuses is even.
const fn sign_masks<const N: usize>(even: bool) -> [[i8; 8]; N] {
    let mut masks = [[0; 8]; N];
    let mut i = 0;
    while i < 8 * N {
        let byte = if even { (i / 8) | ((i / 8).count_ones() as usize & 1) << 7 } else { i / 8 };
        masks[i / 8][i % 8] = -(((byte >> (i % 8)) & 1) as i8);
        i += 1;
    }
    masks
}

static SIGNS: [[i8; 8]; 256] = sign_masks(false);
static EVEN_SIGNS: [[i8; 8]; 128] = sign_masks(true);

/// Negates the coordinates that `mask` selects, all eight in one `u64`. No coordinate is 0, so no byte carries into the
/// next.
#[inline(always)]
fn signed(point: [i8; 8], mask: [i8; 8]) -> [i8; 8] {
    let [point, mask]: [u64; 2] = bytemuck::cast([point, mask]);
    bytemuck::cast((point ^ mask).wrapping_add(mask & 0x0101_0101_0101_0101))
}

#[inline(always)]
fn even_signs(bits: u32) -> [i8; 8] {
    EVEN_SIGNS[bits as usize & 127]
}

#[inline(always)]
fn join_halves(first: [i8; 4], second: [i8; 4]) -> [i8; 8] {
    bytemuck::cast([first, second])
}

/// The `index`th nibble from `at` on, low ones first.
#[inline(always)]
fn nibble(block: &[u8], at: usize, index: usize) -> i8 {
    field(block[at + index / 2], index % 2 * 4, 4)
}

/// An IQ1 codebook point plus its shift of ±1/8, in units of 1/8. The point's index is `low` under bits 0 to 2 of
/// `high`. Bit 3 of `high` makes the shift negative.
#[inline(always)]
fn ternary(grid: &[[i8; 8]], low: u8, high: usize) -> [i8; 8] {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let point: u64 = bytemuck::cast(grid[usize::from(low) | (high & 7) << 8]);
    // With each byte biased by 128, none borrows from the next.
    let around = ((point << 3) & (0xf8 * ONES)) ^ (0x80 * ONES);
    bytemuck::cast((around - ONES + (((high & 8) ^ 8) as u64 >> 2) * ONES) ^ (0x80 * ONES))
}

/// 32 low index bytes; for each 32 values, 16 bits: four times 3 high index bits, a 3-bit scale and the shift.
#[inline(always)]
pub(super) fn iq1_s(block: &[u8; 50], out: &mut Codes) {
    let factor = half_at(block, 0);
    for i in 0..32 {
        let word = u16_at(block, 34 + i / 4 * 2);
        *eight_codes(out, i) =
            ternary(&codebooks::IQ1, block[2 + i], (((word >> (i % 4 * 3)) & 7) | (word >> 15 << 3)).into());
        out.scales[i / 2] = factor * f32::from(2 * ((word >> 12) & 7) + 1) / 8.0;
    }
}

/// 32 low index bytes; a nibble of high bits and shift for each; four times 16 bits, which hold four 3-bit scales
/// under a nibble of the F16 factor.
#[inline(always)]
pub(super) fn iq1_m(block: &[u8; 56], out: &mut Codes) {
    let mut factor = 0;
    for part in 0..4 {
        factor |= u16_at(block, 48 + 2 * part) >> 12 << (4 * part);
    }
    for i in 0..32 {
        *eight_codes(out, i) = ternary(&codebooks::IQ1, block[i], nibble(block, 32, i) as usize);
    }
    for run in 0..16 {
        let sub_scale = (u16_at(block, 48 + run / 4 * 2) >> (run % 4 * 3)) & 7;
        out.scales[run] = f16_to_f32(factor) * f32::from(2 * sub_scale + 1) / 8.0;
    }
}

/// IQ1_XS, IQ1_XXS and IQ1_XXXS: 32 low index bytes; then, for each 32 values, a byte with 2 (XS) or 1 (XXS) high bits
/// for each index, which XXXS lacks, and a nibble of scale and shift. IQ1_XXS keeps that nibble at the top of the byte,
/// and the other two at the block's end.
#[inline(always)]
pub(super) fn iq1_unsloth<const BYTES: usize>(block: &[u8; BYTES], grid: &[i8], out: &mut Codes) {
    let factor = half_at(block, 0);
    let bits = (BYTES - 38) / 4;
    for i in 0..32 {
        let sub_scale =
            if bits == 1 { nibble(block, 34, i / 4 * 2 + 1) } else { nibble(block, BYTES - 4, i / 4) };
        let high =
            if bits == 0 { 0 } else { usize::from(block[34 + i / 4]) >> (i % 4 * bits) & ((1 << bits) - 1) };
        *eight_codes(out, i) = ternary(grid.as_chunks().0, block[2 + i], high | (sub_scale & 8) as usize);
        out.scales[i / 2] = factor * f32::from(2 * (sub_scale & 7) + 1) / 8.0;
    }
}

/// For each 32 values, four indices, and a word of four 7-bit sign sets under a 4-bit scale.
#[inline(always)]
pub(super) fn iq2_xxs(block: &[u8; 66], out: &mut Codes) {
    for group in 0..8 {
        let word = u32_at(block, 6 + 8 * group);
        for i in 0..4 {
            let point = codebooks::IQ2_XXS[usize::from(block[2 + 8 * group + i])];
            *eight_codes(out, 4 * group + i) = signed(point, even_signs(word >> (7 * i)));
        }
    }
    let factor = half_at(block, 0);
    for run in 0..16 {
        out.scales[run] = factor * (0.5 + f32::from(block[9 + run / 2 * 8] >> 4)) * 0.25;
    }
}

/// Reads the 4-bit scale of each run, from byte `at` on.
#[inline(always)]
fn iq2_scales(block: &[u8], at: usize, out: &mut Codes) {
    let factor = half_at(block, 0);
    for run in 0..16 {
        out.scales[run] = factor * (0.5 + f32::from(nibble(block, at, run))) * 0.25;
    }
}

/// For each 8 values, a 9-bit index under 7 signs; then the scales.
#[inline(always)]
pub(super) fn iq2_xs(block: &[u8; 74], out: &mut Codes) {
    for i in 0..32 {
        let code = u16_at(block, 2 + 2 * i);
        *eight_codes(out, i) =
            signed(codebooks::IQ2_XS[usize::from(code & 511)], even_signs(u32::from(code >> 9)));
    }
    iq2_scales(block, 66, out);
}

/// 32 low index bytes; 32 bytes of signs; 2 high bits for each index; the scales.
#[inline(always)]
pub(super) fn iq2_s(block: &[u8; 82], out: &mut Codes) {
    for i in 0..32 {
        let index = usize::from(block[2 + i]) | (field(block[66 + i / 4], i % 4 * 2, 2) as usize) << 8;
        *eight_codes(out, i) = signed(codebooks::IQ2_S[index], SIGNS[usize::from(block[34 + i])]);
    }
    iq2_scales(block, 74, out);
}

/// 64 indices of four values each; for each 32 values, a word of signs and scale as in IQ2_XXS.
#[inline(always)]
pub(super) fn iq3_xxs(block: &[u8; 98], out: &mut Codes) {
    let factor = half_at(block, 0);
    let grid = &codebooks::IQ3_XXS;
    for i in 0..32 {
        let point = join_halves(grid[usize::from(block[2 + 2 * i])], grid[usize::from(block[3 + 2 * i])]);
        *eight_codes(out, i) = signed(point, even_signs(u32_at(block, 66 + i / 4 * 4) >> (i % 4 * 7)));
    }
    for run in 0..16 {
        out.scales[run] = factor * (0.5 + f32::from(block[69 + run / 2 * 4] >> 4)) * 0.5;
    }
}

/// 64 low index bytes; a high bit for each; 32 bytes of signs; a 4-bit scale for each 32 values.
#[inline(always)]
pub(super) fn iq3_s(block: &[u8; 110], out: &mut Codes) {
    let factor = half_at(block, 0);
    let grid = &codebooks::IQ3_S;
    for i in 0..32 {
        let high = field(block[66 + i / 4], i % 4 * 2, 2) as usize;
        let first = grid[usize::from(block[2 + 2 * i]) | (high & 1) << 8];
        let second = grid[usize::from(block[3 + 2 * i]) | (high >> 1) << 8];
        *eight_codes(out, i) = signed(join_halves(first, second), SIGNS[usize::from(block[74 + i])]);
    }
    for run in 0..16 {
        out.scales[run] = factor * f32::from(1 + 2 * nibble(block, 106, run / 2));
    }
}

/// Looks up the 32 nibbles of a block's last 16 bytes in the IQ4 codebook.
#[inline(always)]
fn levels(block: &[u8]) -> [i8; 32] {
    /// Two lookups at once: indexed by two bytes masked with `0x0f0f`.
    static PAIRS: [[i8; 2]; 0x0f10] = {
        let mut pairs = [[0; 2]; 0x0f10];
        let mut i = 0;
        while i < pairs.len() {
            pairs[i] = [codebooks::IQ4[i & 15], codebooks::IQ4[i >> 8]];
            i += 1;
        }
        pairs
    };
    let bytes = sixteen(block, block.len() - 16);
    let mut codes = [[0; 2]; 16];
    for j in 0..16 {
        codes[j] = PAIRS[usize::from((u16_at(&bytes, j % 8 * 2) >> (j / 8 * 4)) & 0x0f0f)];
    }
    bytemuck::cast(codes)
}

/// A block of 32 values: an F16 scale, then a 4-bit codebook index for each value.
#[inline(always)]
pub(super) fn iq4_nl(block: &[u8; 18], group: usize, out: &mut Codes) {
    out.set_32(group, levels(block), half_at(block, 0));
}

/// A 6-bit scale, biased by 32, for each 32 values: first all their 2 high bits, then their low nibbles. Then a 4-bit
/// codebook index for each value.
#[inline(always)]
pub(super) fn iq4_xs(block: &[u8; 136], out: &mut Codes) {
    let factor = half_at(block, 0);
    for group in 0..8 {
        let sub_scale = nibble(block, 4, group) + 16 * field(block[2 + group / 4], group % 4 * 2, 2);
        out.set_32(group, levels(&block[..24 + 16 * group]), factor * f32::from(sub_scale - 32));
    }
}
