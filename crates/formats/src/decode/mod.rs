//! One decoder a format.
//!
//! All are inlined, so that a caller compiled for wider SIMD gets them vectorised. That is why they are plain loops
//! of fixed length: a closure or function pointer would be compiled on its own, for the narrowest CPU.
#![allow(
    clippy::needless_range_loop,
    reason = "an index is a value's place in several arrays and bit fields"
)]

mod codebook;
mod k_quants;
mod scaled;
mod simple;

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::Format;

/// Decodes one row. `scales` and `biases` start at the row's own, if the format has any.
#[inline(always)]
pub(crate) fn row(format: Format, data: &[u8], [scales, biases]: [&[u8]; 2], out: &mut [f32]) {
    macro_rules! blocks {
        ($decode:path) => {
            for (block, values) in data.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
                $decode(block, values);
            }
        };
    }
    macro_rules! scalars {
        ($bytes:ident => $value:expr) => {
            for (&$bytes, value) in data.as_chunks().0.iter().zip(out) {
                *value = $value;
            }
        };
    }
    match format {
        Format::F32 => scalars!(bytes => f32::from_le_bytes(bytes)),
        Format::F16 => match bytemuck::try_cast_slice::<u8, f16>(data) {
            Ok(aligned) => aligned.convert_to_f32_slice(out),
            Err(_) => scalars!(bytes => half(u16::from_le_bytes(bytes))),
        },
        Format::BF16 => scalars!(bytes => brain(u16::from_le_bytes(bytes))),
        Format::Q4_0 => blocks!(simple::q4_0),
        Format::Q4_1 => blocks!(simple::q4_1),
        Format::Q5_0 => blocks!(simple::q5_0),
        Format::Q5_1 => blocks!(simple::q5_1),
        Format::Q8_0 => blocks!(simple::q8_0),
        Format::MXFP4 => blocks!(simple::mxfp4),
        Format::Q2_K => blocks!(k_quants::q2_k),
        Format::Q3_K => blocks!(k_quants::q3_k),
        Format::Q4_K => blocks!(k_quants::q4_k),
        Format::Q5_K => blocks!(k_quants::q5_k),
        Format::Q6_K => blocks!(k_quants::q6_k),
        Format::IQ1_S => blocks!(codebook::iq1_s),
        Format::IQ1_M => blocks!(codebook::iq1_m),
        Format::IQ2_XXS => blocks!(codebook::iq2_xxs),
        Format::IQ2_XS => blocks!(codebook::iq2_xs),
        Format::IQ2_S => blocks!(codebook::iq2_s),
        Format::IQ3_XXS => blocks!(codebook::iq3_xxs),
        Format::IQ3_S => blocks!(codebook::iq3_s),
        Format::IQ4_NL => blocks!(codebook::iq4_nl),
        Format::IQ4_XS => blocks!(codebook::iq4_xs),
        Format::FP8 { tile, scale } => scaled::fp8(data, scales, scale, tile.into(), out),
        Format::MXFP8 => scaled::fp8(data, scales, crate::Scale::E8M0, 32, out),
        Format::FP4 => scaled::fp4(data, scales, out),
        Format::Affine { bits, group, scale } => {
            scaled::affine(data, [scales, biases], scale, bits, group.into(), out);
        }
        Format::I32 => scalars!(bytes => i32::from_le_bytes(bytes) as f32),
        Format::I64 => scalars!(bytes => i64::from_le_bytes(bytes) as f32),
    }
}

#[inline(always)]
fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

#[inline(always)]
fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

#[inline(always)]
fn half_at(bytes: &[u8], at: usize) -> f32 {
    half(u16_at(bytes, at))
}

/// F16. A block's one scale is too little to vectorise, and a matrix's scales stay within a few cache lines of this.
#[inline(always)]
fn half(bits: u16) -> f32 {
    static ALL: [f32; 1 << 16] = {
        let (mut all, mut bits) = ([0.0; 1 << 16], 0);
        while bits < all.len() {
            all[bits] = f16::from_bits(bits as u16).to_f32_const();
            bits += 1;
        }
        all
    };
    ALL[usize::from(bits)]
}

/// BF16.
#[inline(always)]
fn brain(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// 2^(byte - 127).
#[inline(always)]
fn e8m0(byte: u8) -> f32 {
    f32::from_bits((u32::from(byte) << 23).max(1 << 22))
}

/// A sign bit above `EXPONENT` and `MANTISSA` bits, with subnormals and no infinities.
#[inline(always)]
fn minifloat<const EXPONENT: u32, const MANTISSA: u32>(code: u32) -> f32 {
    let bias = (1 << (EXPONENT - 1)) - 1;
    let sign = code >> (EXPONENT + MANTISSA) << 31;
    let magnitude = code & ((1 << (EXPONENT + MANTISSA)) - 1);
    let normal = f32::from_bits((magnitude << (23 - MANTISSA)) + ((127 - bias) << 23));
    let subnormal = magnitude as i32 as f32 / (1 << (bias - 1 + MANTISSA)) as f32;
    f32::from_bits(sign | if magnitude >> MANTISSA == 0 { subnormal } else { normal }.to_bits())
}

/// `count` bits of a byte, from bit `first` on. Codes are signed words, which vectors convert in one step.
#[inline(always)]
fn field(byte: u8, first: usize, count: usize) -> i32 {
    (i32::from(byte) >> first) & ((1 << count) - 1)
}
