//! The formats of safetensors files, whose scales lie apart from their codes.

use super::{brain, e8m0, half_at, minifloat, u16_at, u32_at};
use crate::Scale;

#[inline(always)]
fn scale_at(scales: &[u8], kind: Scale, index: usize) -> f32 {
    match kind {
        Scale::E8M0 => e8m0(scales[index]),
        Scale::BF16 => brain(u16_at(scales, 2 * index)),
        Scale::F16 => half_at(scales, 2 * index),
        Scale::F32 => f32::from_bits(u32_at(scales, 4 * index)),
    }
}

/// E4M3. Its two NaN codes, which no weight has, read as ±480.
#[inline(always)]
pub(super) fn fp8(data: &[u8], scales: &[u8], kind: Scale, tile: usize, out: &mut [f32]) {
    for (i, (codes, values)) in data.chunks(tile).zip(out.chunks_mut(tile)).enumerate() {
        let scale = scale_at(scales, kind, i);
        for (value, &code) in values.iter_mut().zip(codes) {
            *value = scale * minifloat::<4, 3>(code.into());
        }
    }
}

/// Nibbles of E2M1, lowest first.
#[inline(always)]
pub(super) fn fp4(data: &[u8], scales: &[u8], out: &mut [f32]) {
    let eights = data.as_chunks().0.iter().zip(out.as_chunks_mut::<8>().0);
    for (i, (&word, values)) in eights.enumerate() {
        let (word, scale) = (u32::from_le_bytes(word), e8m0(scales[i / 4]));
        for j in 0..8 {
            values[j] = scale * minifloat::<2, 1>((word >> (4 * j)) & 15);
        }
    }
}

/// A stream of codes, lowest bits first.
#[inline(always)]
pub(super) fn affine(data: &[u8], apart: [&[u8]; 2], kind: Scale, bits: u8, group: usize, out: &mut [f32]) {
    let groups = data.chunks(group / 8 * usize::from(bits)).zip(out.chunks_mut(group));
    for (i, (codes, values)) in groups.enumerate() {
        let (scale, bias) = (scale_at(apart[0], kind, i), scale_at(apart[1], kind, i));
        match bits {
            2 => affine_group::<2>(codes, scale, bias, values),
            3 => affine_group::<3>(codes, scale, bias, values),
            4 => affine_group::<4>(codes, scale, bias, values),
            5 => affine_group::<5>(codes, scale, bias, values),
            6 => affine_group::<6>(codes, scale, bias, values),
            8 => affine_group::<8>(codes, scale, bias, values),
            _ => unreachable!("no file has {bits}-bit codes"),
        }
    }
}

#[inline(always)]
fn affine_group<const BITS: usize>(codes: &[u8], scale: f32, bias: f32, out: &mut [f32]) {
    for (eight, values) in codes.as_chunks::<BITS>().0.iter().zip(out.as_chunks_mut::<8>().0) {
        let mut bytes = [0; 8];
        bytes[..BITS].copy_from_slice(eight);
        let stream = u64::from_le_bytes(bytes);
        let quads = [stream as u32, (stream >> (4 * BITS)) as u32];
        for j in 0..8 {
            let code = (quads[j / 4] >> (j % 4 * BITS)) & ((1 << BITS) - 1);
            values[j] = scale * code as i32 as f32 + bias;
        }
    }
}
