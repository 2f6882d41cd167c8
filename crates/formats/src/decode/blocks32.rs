//! ggml's quant blocks of 32 values. Eight make a tile, and `group` is a block's index in its tile. Where codes are
//! nibbles, byte j holds values j and j + 16.

use super::Codes;
use super::scalars::{e8m0, field, half_at, sixteen, twice_e2m1, u32_at};

/// The 32 codes in a block's last 16 bytes, less the bias `zero`. `fifth_bits` holds a fifth bit for each code.
#[inline(always)]
fn nibbles(block: &[u8], fifth_bits: u32, zero: i8) -> [i8; 32] {
    let pairs = sixteen(block, block.len() - 16);
    let mut codes = [0; 32];
    for j in 0..16 {
        codes[j] = field(pairs[j], 0, 4);
        codes[j + 16] = field(pairs[j], 4, 4);
    }
    for j in 0..32 {
        codes[j] += if (fifth_bits >> j) & 1 == 0 { -zero } else { 16 - zero };
    }
    codes
}

#[inline(always)]
fn with_minimum(block: &[u8], fifth_bits: u32, group: usize, out: &mut Codes) {
    out.set_32(group, nibbles(block, fifth_bits, 0), half_at(block, 0));
    out.offsets.as_chunks_mut().0[group] = [half_at(block, 2); 2];
}

/// An F16 scale, then nibbles biased by 8.
#[inline(always)]
pub(super) fn q4_0(block: &[u8; 18], group: usize, out: &mut Codes) {
    out.set_32(group, nibbles(block, 0, 8), half_at(block, 0));
}

/// An F16 scale and minimum, then nibbles.
#[inline(always)]
pub(super) fn q4_1(block: &[u8; 20], group: usize, out: &mut Codes) {
    with_minimum(block, 0, group, out);
}

/// An F16 scale, a word of fifth bits, then nibbles. Codes are biased by 16.
#[inline(always)]
pub(super) fn q5_0(block: &[u8; 22], group: usize, out: &mut Codes) {
    out.set_32(group, nibbles(block, u32_at(block, 2), 16), half_at(block, 0));
}

/// An F16 scale and minimum, a word of fifth bits, then nibbles.
#[inline(always)]
pub(super) fn q5_1(block: &[u8; 24], group: usize, out: &mut Codes) {
    with_minimum(block, u32_at(block, 4), group, out);
}

/// An F16 scale, then signed bytes.
#[inline(always)]
pub(super) fn q8_0(block: &[u8; 34], group: usize, out: &mut Codes) {
    let [_, _, codes @ ..] = *block;
    out.set_32(group, bytemuck::cast(codes), half_at(block, 0));
}

/// An E8M0 scale, then nibbles of E2M1.
#[inline(always)]
pub(super) fn mxfp4(block: &[u8; 17], group: usize, out: &mut Codes) {
    let mut codes = nibbles(block, 0, 0);
    for j in 0..32 {
        codes[j] = twice_e2m1(codes[j] as u8);
    }
    out.set_32(group, codes, 0.5 * e8m0(block[0]));
}
