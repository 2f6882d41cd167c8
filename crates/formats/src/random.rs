//! Seeded values and seeded tensors, the same on every platform: only exact arithmetic goes into them.

use half::{bf16, f16};

use crate::{Format, Tensor};

/// SplitMix64. Its state is a counter, so any draw can be reached directly: see [`Rng::at`].
#[derive(Clone, Debug)]
pub struct Rng(u64);

const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

impl Rng {
    /// A stream of draws. Nearby seeds give unrelated streams.
    pub fn new(seed: u64) -> Self {
        Self(Self(seed).at(0))
    }

    /// A stream of its own for each name.
    pub fn named(seed: u64, name: &str) -> Self {
        name.bytes().fold(Self::new(seed), |rng, byte| Self(rng.at(byte.into())))
    }

    /// The draw that comes after `skip` others, without advancing.
    #[inline]
    pub fn at(&self, skip: u64) -> u64 {
        let z = self.0.wrapping_add(STEP.wrapping_mul(skip.wrapping_add(1)));
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    /// The next 64 bits.
    #[inline]
    pub fn bits(&mut self) -> u64 {
        let bits = self.at(0);
        self.0 = self.0.wrapping_add(STEP);
        bits
    }

    /// A number in `0..bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.bits()) * bound as u128) >> 64) as usize
    }

    /// A number in `range`, evenly spread.
    #[inline]
    pub fn uniform(&mut self, range: std::ops::Range<f32>) -> f32 {
        range.start + (range.end - range.start) * ((self.bits() >> 40) as f32 / (1 << 24) as f32)
    }

    /// Puts `items` in a random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for i in (1..items.len()).rev() {
            items.swap(i, self.below(i + 1));
        }
    }

    fn fill(&mut self, bytes: &mut [u8]) {
        let (words, rest) = bytes.as_chunks_mut();
        words.fill_with(|| self.bits().to_le_bytes());
        rest.fill_with(|| self.bits() as u8);
    }

    /// A tensor of values around 0 whose deviation is about `deviation`.
    ///
    /// Quantised blocks are random codes under fitting scales: that reaches every code, and is as fast as
    /// a disk. Panics if `shape` does not suit `format`.
    pub fn tensor(&mut self, name: &str, format: Format, shape: &[usize], deviation: f32) -> Tensor {
        let bytes = Tensor::data_bytes(name, format, shape).expect("the shape suits the format");
        let mut data = vec![0; bytes as usize];
        if format.block_values() > 1 || format.scale_tile().is_some() {
            self.fill(&mut data);
        }
        for block in data.chunks_exact_mut(format.block_bytes()) {
            self.finish_block(format, block, deviation);
        }
        let scales = format.scale_tile().map(|(down, across)| {
            let (cols, outer) = shape.split_last().expect("a scaled tensor has dimensions");
            let count = outer.iter().product::<usize>().div_ceil(down) * cols.div_ceil(across);
            let codes = if format == Format::FP4 { E2M1_DEVIATION } else { E4M3_DEVIATION };
            (0..count).map(|_| self.power_of_two(deviation / codes)).collect::<Vec<_>>().into()
        });
        Tensor::new(name, format, shape, data.into(), scales).expect("the planes fit the shape")
    }

    /// Writes the parts of a block that random bytes cannot be: scales and plain floats.
    #[inline]
    fn finish_block(&mut self, format: Format, block: &mut [u8], deviation: f32) {
        let spread = self.uniform(-1.0..1.0);
        let value = spread * deviation * 3f32.sqrt();
        let scale = |codes: f32| (1.0 + spread / 4.0) * deviation / codes;
        let half = |value: f32| f16::from_f32(value).to_le_bytes();
        match format {
            Format::F32 => block.copy_from_slice(&value.to_le_bytes()),
            Format::F16 => block.copy_from_slice(&half(value)),
            Format::BF16 => block.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
            Format::Q8_0 => block[..2].copy_from_slice(&half(scale(74.0))),
            Format::Q2_K => {
                block[80..82].copy_from_slice(&half(scale(13.9)));
                // The mean code is 1.5, so this centres the values.
                block[82..].copy_from_slice(&half(1.5 * scale(13.9)));
            }
            Format::IQ2_XXS => block[..2].copy_from_slice(&half(scale(53.0))),
            Format::MXFP4 => block[0] = self.power_of_two(deviation / E2M1_DEVIATION),
            Format::FP8 { .. } if block[0] & 0x7f == 0x7f => block[0] -= 1, // NaN
            Format::FP8 { .. } | Format::FP4 | Format::I32 | Format::I64 => {}
        }
    }

    /// The E8M0 code of one of the two powers of two around `scale`.
    fn power_of_two(&mut self, scale: f32) -> u8 {
        ((scale * self.uniform(1.0..2.0)).to_bits() >> 23) as u8
    }
}

// Deviations of evenly drawn codes.
const E2M1_DEVIATION: f32 = 2.93;
const E4M3_DEVIATION: f32 = 106.0;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensors_have_the_deviation_asked_for() {
        for format in Format::WEIGHTS {
            let values = Rng::new(1).tensor("t", format, &[512, 1024], 0.05).to_f32();
            let count = values.len() as f32;
            let mean = values.iter().sum::<f32>() / count;
            let deviation = (values.iter().map(|v| v * v).sum::<f32>() / count).sqrt();
            assert!(mean.abs() < 1e-3 && (0.04..0.065).contains(&deviation), "{format}: {mean}, {deviation}");
        }
    }
}
