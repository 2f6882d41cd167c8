//! Single numbers and bit fields.

use half::f16;

#[inline(always)]
pub(super) fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes(bytes[at..at + 2].as_chunks().0[0])
}

#[inline(always)]
pub(super) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(bytes[at..at + 4].as_chunks().0[0])
}

#[inline(always)]
pub(super) fn half_at(bytes: &[u8], at: usize) -> f32 {
    f16_to_f32(u16_at(bytes, at))
}

/// The 16 bytes from `at` on, by value: nothing can then alias them.
#[inline(always)]
pub(super) fn sixteen(bytes: &[u8], at: usize) -> [u8; 16] {
    bytes[at..at + 16].as_chunks().0[0]
}

/// Converts F16 bits by table lookup. A quant block's one scale is too little to vectorise, and a matrix's scales stay within a
/// few cache lines of the table.
#[inline(always)]
pub fn f16_to_f32(bits: u16) -> f32 {
    static ALL: [f32; 1 << 16] = {
        let mut all = [0.0; 1 << 16];
        let mut bits = 0;
        while bits < all.len() {
            all[bits] = f16::from_bits(bits as u16).to_f32_const();
            bits += 1;
        }
        all
    };
    ALL[usize::from(bits)]
}

/// BF16 is the high half of an F32.
#[inline(always)]
pub(super) fn bf16_to_f32(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// An E8M0 scale: 2^(byte - 127).
#[inline(always)]
pub(super) fn e8m0(byte: u8) -> f32 {
    f32::from_bits((u32::from(byte) << 23).max(1 << 22))
}

/// An FP8 E4M3 value. The two NaN codes, which no weight has, read as ±480.
#[inline(always)]
pub(super) fn e4m3(code: u8) -> f32 {
    // A subnormal is what the lowest normal exponent gives, less its leading one.
    let sign = u32::from(code) >> 7 << 31;
    let magnitude = u32::from(code) & 127;
    let normal = f32::from_bits((magnitude << 20) + (120 << 23));
    let subnormal = 2.0 * normal - 1.0 / 64.0;
    f32::from_bits(sign | if subnormal < normal { subnormal } else { normal }.to_bits())
}

/// Twice an FP4 E2M1 value, which is an integer: ±0, 1, 2, 3, 4, 6, 8 or 12. Arithmetic vectorises, and a table lookup
/// does not.
#[inline(always)]
pub(super) fn twice_e2m1(nibble: u8) -> i8 {
    let low = nibble & 7;
    let magnitude = (low + low.saturating_sub(4) + 2 * low.saturating_sub(6)) as i8;
    if nibble & 8 == 0 { magnitude } else { -magnitude }
}

/// `count` bits of a byte, from bit `first` on.
#[inline(always)]
pub(super) fn field(byte: u8, first: usize, count: usize) -> i8 {
    ((byte >> first) & ((1 << count) - 1)) as i8
}
