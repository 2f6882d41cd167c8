//! ggml's blocks of 32 values. Where codes are nibbles, byte j holds values j and j + 16.

use super::{e8m0, field, half_at, minifloat, u32_at};

/// The 32 codes in a block's last 16 bytes. `fifths` has a further bit for each.
#[inline(always)]
fn codes(block: &[u8], fifths: u32) -> [i32; 32] {
    let (pairs, mut codes) = (&block[block.len() - 16..], [0; 32]);
    for j in 0..16 {
        codes[j] = field(pairs[j], 0, 4);
        codes[j + 16] = field(pairs[j], 4, 4);
    }
    for j in 0..32 {
        codes[j] |= ((fifths >> j) & 1) as i32 * 16;
    }
    codes
}

#[inline(always)]
fn centred(block: &[u8], fifths: u32, zero: i32, out: &mut [f32; 32]) {
    let (scale, codes) = (half_at(block, 0), codes(block, fifths));
    for j in 0..32 {
        out[j] = scale * (codes[j] - zero) as f32;
    }
}

#[inline(always)]
fn offset(block: &[u8], fifths: u32, out: &mut [f32; 32]) {
    let (scale, minimum, codes) = (half_at(block, 0), half_at(block, 2), codes(block, fifths));
    for j in 0..32 {
        out[j] = scale * codes[j] as f32 + minimum;
    }
}

/// An F16 scale, then nibbles around 8.
#[inline(always)]
pub(super) fn q4_0(block: &[u8; 18], out: &mut [f32; 32]) {
    centred(block, 0, 8, out);
}

/// An F16 scale and minimum, then nibbles.
#[inline(always)]
pub(super) fn q4_1(block: &[u8; 20], out: &mut [f32; 32]) {
    offset(block, 0, out);
}

/// An F16 scale, a word of fifth bits, then nibbles. Codes are around 16.
#[inline(always)]
pub(super) fn q5_0(block: &[u8; 22], out: &mut [f32; 32]) {
    centred(block, u32_at(block, 2), 16, out);
}

/// An F16 scale and minimum, a word of fifth bits, then nibbles.
#[inline(always)]
pub(super) fn q5_1(block: &[u8; 24], out: &mut [f32; 32]) {
    offset(block, u32_at(block, 4), out);
}

/// An F16 scale, then signed bytes.
#[inline(always)]
pub(super) fn q8_0(block: &[u8; 34], out: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    for j in 0..32 {
        out[j] = scale * f32::from(block[2 + j] as i8);
    }
}

/// An E8M0 scale, then nibbles of E2M1.
#[inline(always)]
pub(super) fn mxfp4(block: &[u8; 17], out: &mut [f32; 32]) {
    let (scale, codes) = (e8m0(block[0]), codes(block, 0));
    for j in 0..32 {
        out[j] = scale * minifloat::<2, 1>(codes[j] as u32);
    }
}
