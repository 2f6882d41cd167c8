//! How a cache row's values are stored. The bytes are the same on every backend; `wgsl/lib/stored.wgsl` is the GPU's side.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use serde::{Deserialize, Serialize};

/// What keys and values are cached in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CacheType {
    /// Nothing is rounded.
    F32,
    /// Half the size.
    F16,
    /// DeepSeek-V4's FP8 and FP4, with which it was trained: about a quarter.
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

/// The layout of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    /// As they are.
    F32,
    /// Clamped to the finite range.
    F16,
    /// So many values in E4M3; the rest, which are rotated, in BF16; then an E8M0 scale for each 64 of the former.
    Fp8(usize),
    /// The row's Hadamard transform in E2M1, then an E8M0 scale for each 32. It reads back transformed.
    Fp4,
}

/// A small float without infinities, in blocks under a power of two.
#[derive(Clone, Copy)]
struct Minifloat {
    exponent_bits: u32,
    mantissa_bits: u32,
    top: f32,
    block: usize,
    /// The least that counts as a block's largest magnitude.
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

    /// Subnormal codes count in this.
    fn quantum(self) -> f32 {
        power_of_two(128 - self.bias() - self.mantissa_bits)
    }

    /// The least power of two under which the block reaches no further than `top`, as E8M0.
    fn scale(self, block: &[f32]) -> u8 {
        let peak = block.iter().fold(self.floor, |peak, value| peak.max(value.abs())).to_bits();
        ((peak + (127 << 23) - self.top.to_bits() + (1 << 23) - 1) >> 23) as u8
    }

    /// To the nearest, and of two to the even one.
    fn encode(self, value: f32, scale: u8) -> u8 {
        let (magnitude, dropped) =
            ((value.abs() * power_of_two(254 - u32::from(scale))).min(self.top), 23 - self.mantissa_bits);
        let (bits, sign) =
            (magnitude.to_bits(), value.to_bits() >> 31 << (self.exponent_bits + self.mantissa_bits));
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
        let (sign, code) = (u32::from(code) >> width << 31, u32::from(code) & ((1 << width) - 1));
        let normal = f32::from_bits((code << (23 - self.mantissa_bits)) + ((127 - self.bias()) << 23));
        let magnitude = if code >> self.mantissa_bits == 0 { code as f32 * self.quantum() } else { normal };
        f32::from_bits(sign | magnitude.to_bits()) * power_of_two(scale.into())
    }
}

/// The orthonormal Walsh-Hadamard transform, which spreads outliers and keeps dot products. The length is a power of two.
fn hadamard(values: &mut [f32]) {
    for stride in (0..values.len().ilog2()).map(|level| 1 << level) {
        for (low, high) in values.chunks_mut(2 * stride).map(|pair| pair.split_at_mut(stride)) {
            low.iter_mut().zip(high).for_each(|(a, b)| (*a, *b) = (*a + *b, *a - *b));
        }
    }
    let factor = (1.0 / (values.len() as f64).sqrt()) as f32;
    values.iter_mut().for_each(|value| *value *= factor);
}

impl Storage {
    /// Whether rows of this width can be stored so.
    pub fn suits(self, width: usize) -> bool {
        self != Self::Fp4 || (width.is_power_of_two() && width >= E2M1.block)
    }

    /// Bytes in so many values: a whole number of words. Packed rows cannot be taken in parts.
    pub fn bytes(self, width: usize) -> usize {
        match self {
            Self::F32 => 4 * width,
            Self::F16 => 2 * width,
            Self::Fp8(plain) => 2 * width - plain + plain.div_ceil(E4M3.block).next_multiple_of(4),
            Self::Fp4 => width / 2 + (width / E2M1.block).next_multiple_of(4),
        }
    }

    /// `out` starts at a word.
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
                let (mut spread, mut codes) = (values.to_vec(), vec![0; values.len()]);
                let (pairs, scales) = out.split_at_mut(values.len() / 2);
                hadamard(&mut spread);
                pack(E2M1, &spread, &mut codes, scales);
                pairs
                    .iter_mut()
                    .zip(codes.as_chunks().0)
                    .for_each(|(pair, [low, high])| *pair = low | high << 4);
            }
        }
    }

    /// `bytes` start at a word.
    #[inline]
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        let (width, bytes) = (out.len(), &bytes[..self.bytes(out.len())]);
        match self {
            Self::F32 => bytemuck::cast_slice_mut(out).copy_from_slice(bytes),
            Self::F16 => bytemuck::cast_slice::<u8, f16>(bytes).convert_to_f32_slice(out),
            Self::Fp8(plain) => {
                let blocks = out[..plain].chunks_mut(E4M3.block).zip(bytes.chunks(E4M3.block));
                for ((values, codes), &scale) in blocks.zip(&bytes[2 * width - plain..]) {
                    values.iter_mut().zip(codes).for_each(|(value, &code)| *value = E4M3.decode(code, scale));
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

    /// What `values` would read back as.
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
        codes.iter_mut().zip(block).for_each(|(code, &value)| *code = format.encode(value, *scale));
    }
}
