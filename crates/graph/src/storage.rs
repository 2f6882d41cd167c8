//! KV cache quantization: how a row's values are stored. The bytes are the same on every backend;
//! `wgsl/lib/stored.wgsl` is the GPU's side.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use serde::{Deserialize, Serialize};

/// What keys and values are cached in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CacheType {
    /// Nothing is rounded.
    F32,
    /// Half-precision floats: half the size of F32.
    F16,
    /// DeepSeek-V4's FP8 and FP4, with which it was trained: about a quarter of the size of F32.
    Packed,
}

impl CacheType {
    /// As users write it.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Packed => "packed",
        }
    }
}

/// The format of a KV cache row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    /// Unrounded floats.
    F32,
    /// Half-precision floats, clamped to the finite range.
    F16,
    /// This many values in E4M3; then the RoPE dimensions in BF16; then an E8M0 scale for each 64 of the E4M3 values.
    Fp8(usize),
    /// The row's Hadamard transform in E2M1, then an E8M0 scale for each 32. It reads back transformed.
    Fp4,
}

/// A small float format without infinities. Each quant block of `block` values shares a power-of-two scale.
#[derive(Clone, Copy)]
struct Minifloat {
    exponent_bits: u32,
    mantissa_bits: u32,
    /// The largest finite value.
    top: f32,
    block: usize,
    /// A block's largest magnitude counts as at least this, which bounds its scale from below.
    floor: f32,
}

const E4M3: Minifloat = Minifloat { exponent_bits: 4, mantissa_bits: 3, top: 448.0, block: 64, floor: 1e-4 };
const E2M1: Minifloat =
    Minifloat { exponent_bits: 2, mantissa_bits: 1, top: 6.0, block: 32, floor: 6.0 * f32::MIN_POSITIVE };

fn power_of_two(biased_exponent: u32) -> f32 {
    f32::from_bits(biased_exponent << 23)
}

impl Minifloat {
    fn bias(self) -> u32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    /// The step between subnormal values.
    fn quantum(self) -> f32 {
        power_of_two(128 - self.bias() - self.mantissa_bits)
    }

    /// The smallest power of two that scales the block down to at most `top`, as E8M0.
    fn scale(self, block: &[f32]) -> u8 {
        let peak = block.iter().fold(self.floor, |peak, value| peak.max(value.abs())).to_bits();
        ((peak + (127 << 23) - self.top.to_bits() + (1 << 23) - 1) >> 23) as u8
    }

    /// Rounds to the nearest code, with ties to even.
    fn encode(self, value: f32, scale: u8) -> u8 {
        let magnitude = (value.abs() * power_of_two(254 - u32::from(scale))).min(self.top);
        let dropped = 23 - self.mantissa_bits;
        let bits = magnitude.to_bits();
        let sign = value.to_bits() >> 31 << (self.exponent_bits + self.mantissa_bits);
        let code = if magnitude < power_of_two(128 - self.bias()) {
            (magnitude / self.quantum()).round_ties_even() as u32
        } else {
            ((bits + (1 << (dropped - 1)) - 1 + ((bits >> dropped) & 1)) >> dropped)
                - ((127 - self.bias()) << self.mantissa_bits)
        };
        (sign | code) as u8
    }

    #[inline]
    fn decode(self, code: u8, scale: u8) -> f32 {
        let width = self.exponent_bits + self.mantissa_bits;
        let sign = u32::from(code) >> width << 31;
        let code = u32::from(code) & ((1 << width) - 1);
        let normal = f32::from_bits((code << (23 - self.mantissa_bits)) + ((127 - self.bias()) << 23));
        let magnitude = if code >> self.mantissa_bits == 0 { code as f32 * self.quantum() } else { normal };
        f32::from_bits(sign | magnitude.to_bits()) * power_of_two(scale.into())
    }
}

/// The orthonormal Walsh-Hadamard transform, which spreads outliers and keeps dot products. The length is a power of two.
fn hadamard(values: &mut [f32]) {
    for stride in (0..values.len().ilog2()).map(|level| 1 << level) {
        for (low, high) in values.chunks_mut(2 * stride).map(|pair| pair.split_at_mut(stride)) {
            for (a, b) in low.iter_mut().zip(high) {
                let sum = *a + *b;
                *b = *a - *b;
                *a = sum;
            }
        }
    }
    let factor = (1.0 / (values.len() as f64).sqrt()) as f32;
    for value in values.iter_mut() {
        *value *= factor;
    }
}

impl Storage {
    /// Whether rows of this width can be stored in this format.
    pub fn suits(self, width: usize) -> bool {
        self != Self::Fp4 || (width.is_power_of_two() && width >= E2M1.block)
    }

    /// Bytes in `width` values: a whole number of words. FP8 and FP4 rows cannot be read or written in parts.
    pub fn bytes(self, width: usize) -> usize {
        match self {
            Self::F32 => 4 * width,
            Self::F16 => 2 * width,
            Self::Fp8(plain) => 2 * width - plain + plain.div_ceil(E4M3.block).next_multiple_of(4),
            Self::Fp4 => width / 2 + (width / E2M1.block).next_multiple_of(4),
        }
    }

    /// Stores a row in `out`, which must be aligned to 4 bytes.
    pub fn encode(self, values: &[f32], out: &mut [u8]) {
        let out = &mut out[..self.bytes(values.len())];
        match self {
            Self::F32 => out.copy_from_slice(bytemuck::cast_slice(values)),
            Self::F16 => {
                let limit = f16::MAX.to_f32();
                let finite: Vec<_> = values.iter().map(|value| value.clamp(-limit, limit)).collect();
                bytemuck::cast_slice_mut::<u8, f16>(out).convert_from_f32_slice(&finite);
            }
            Self::Fp8(plain) => {
                let (codes, rest) = out.split_at_mut(plain);
                let (rotated, scales) = rest.split_at_mut(2 * (values.len() - plain));
                pack(E4M3, &values[..plain], codes, scales);
                for (bytes, &value) in rotated.as_chunks_mut().0.iter_mut().zip(&values[plain..]) {
                    *bytes = bf16::from_f32(value).to_le_bytes();
                }
            }
            Self::Fp4 => {
                let mut spread = values.to_vec();
                let mut codes = vec![0; values.len()];
                let (pairs, scales) = out.split_at_mut(values.len() / 2);
                hadamard(&mut spread);
                pack(E2M1, &spread, &mut codes, scales);
                for (pair, [low, high]) in pairs.iter_mut().zip(codes.as_chunks().0) {
                    *pair = low | high << 4;
                }
            }
        }
    }

    /// Reads a row from `bytes`, which must be aligned to 4 bytes.
    #[inline]
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        let width = out.len();
        let bytes = &bytes[..self.bytes(out.len())];
        match self {
            Self::F32 => bytemuck::cast_slice_mut(out).copy_from_slice(bytes),
            Self::F16 => bytemuck::cast_slice::<u8, f16>(bytes).convert_to_f32_slice(out),
            Self::Fp8(plain) => {
                let blocks = out[..plain].chunks_mut(E4M3.block).zip(bytes.chunks(E4M3.block));
                for ((values, codes), &scale) in blocks.zip(&bytes[2 * width - plain..]) {
                    for (value, &code) in values.iter_mut().zip(codes) {
                        *value = E4M3.decode(code, scale);
                    }
                }
                for (value, &bytes) in out[plain..].iter_mut().zip(bytes[plain..].as_chunks().0) {
                    *value = bf16::from_le_bytes(bytes).to_f32();
                }
            }
            Self::Fp4 => {
                for (i, value) in out.iter_mut().enumerate() {
                    *value =
                        E2M1.decode((bytes[i / 2] >> (i % 2 * 4)) & 15, bytes[width / 2 + i / E2M1.block]);
                }
            }
        }
    }

    /// Replaces `values` by what they would read back as after being stored.
    pub fn round(self, values: &mut [f32]) {
        let mut words = vec![0u32; self.bytes(values.len()) / 4];
        self.encode(values, bytemuck::cast_slice_mut(&mut words));
        self.decode(bytemuck::cast_slice(&words), values);
    }
}

fn pack(format: Minifloat, values: &[f32], codes: &mut [u8], scales: &mut [u8]) {
    scales.fill(0);
    for ((block, codes), scale) in values.chunks(format.block).zip(codes.chunks_mut(format.block)).zip(scales)
    {
        *scale = format.scale(block);
        for (code, &value) in codes.iter_mut().zip(block) {
            *code = format.encode(value, *scale);
        }
    }
}
