//! Seeded random tensors in any format, for tests and synthetic models.

use half::{bf16, f16};

use crate::{Format, Rng, Scale, Scaling, Tensor};

impl Rng {
    /// A tensor with a mean of about 0 and a standard deviation of about `deviation`.
    ///
    /// Quant blocks are random codes under suitable scales: that covers every code, and is as fast as a disk. Panics if
    /// `shape` does not suit `format`.
    pub fn tensor(&mut self, name: &str, format: Format, shape: &[usize], deviation: f32) -> Tensor {
        let sizes = Tensor::plane_bytes(name, format, shape).expect("the shape suits the format");
        let mut data = vec![0; sizes[0] as usize];
        let scale = deviation / code_deviation(format);
        if format.block_values() > 1 || format.scaling().is_some() {
            self.fill(&mut data);
        }
        for block in data.chunks_exact_mut(format.block_bytes()) {
            self.finish_block(format, block, deviation);
        }
        let mut planes = vec![data];
        if let Some(Scaling { scale: kind, .. }) = format.scaling() {
            let scales: Vec<_> =
                (0..sizes[1] as usize / kind.bytes()).map(|_| self.scale_near(scale, kind)).collect();
            let plane = |factor: f32| scales.iter().flat_map(|scale| stored(scale * factor, kind)).collect();
            planes.push(plane(1.0));
            if let Format::Affine { bits, .. } = format {
                planes.push(plane(0.5 - (1 << bits) as f32 / 2.0));
            }
        }
        Tensor::new(name, format, shape, Vec::from_iter(planes.into_iter().map(Into::into)))
            .expect("the planes fit the shape")
    }

    /// Writes the parts of a block for which random bytes will not do: scales and plain floats.
    #[inline]
    fn finish_block(&mut self, format: Format, block: &mut [u8], deviation: f32) {
        let spread = self.uniform(-1.0..1.0);
        let value = spread * deviation * 3f32.sqrt();
        let scale = (1.0 + spread / 4.0) * deviation / code_deviation(format);
        let mut write_f16s = |at: usize, values: &[f32]| {
            for (bytes, &value) in block[at..].as_chunks_mut().0.iter_mut().zip(values) {
                *bytes = f16::from_f32(value).to_le_bytes();
            }
        };
        // A minimum cancels the mean code. Where codes are off centre and there is none, scales take both signs.
        match format {
            Format::F32 => block.copy_from_slice(&value.to_le_bytes()),
            Format::F16 => write_f16s(0, &[value]),
            Format::BF16 => block.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
            Format::Q4_0
            | Format::Q5_0
            | Format::IQ4_NL
            | Format::IQ1_XS
            | Format::IQ1_XXS
            | Format::IQ1_XXXS => write_f16s(0, &[scale * self.uniform(-1.0..1.0).signum()]),
            Format::Q4_1 => write_f16s(0, &[scale, -7.5 * scale]),
            Format::Q5_1 => write_f16s(0, &[scale, -15.5 * scale]),
            Format::Q2_K => write_f16s(80, &[scale, 1.5 * scale]),
            Format::Q3_K => write_f16s(108, &[scale]),
            Format::Q4_K => write_f16s(0, &[scale, 7.5 * scale]),
            Format::Q5_K => write_f16s(0, &[scale, 15.5 * scale]),
            Format::Q6_K => write_f16s(208, &[scale]),
            Format::IQ1_M => {
                for (i, byte) in block[49..].iter_mut().step_by(2).enumerate() {
                    *byte = (*byte & 15) | (f16::from_f32(scale).to_bits() >> (4 * i) << 4) as u8;
                }
            }
            Format::Q8_0
            | Format::IQ1_S
            | Format::IQ2_XXS
            | Format::IQ2_XS
            | Format::IQ2_S
            | Format::IQ3_XXS
            | Format::IQ3_S
            | Format::IQ4_XS => write_f16s(0, &[scale]),
            Format::MXFP4 => {
                block[0] = exponent(self.scale_near(deviation / code_deviation(format), Scale::E8M0))
            }
            Format::FP8 { .. } | Format::MXFP8 => {
                for nan in block.iter_mut().filter(|code| **code & 0x7f == 0x7f) {
                    *nan -= 1;
                }
            }
            Format::FP4 | Format::Affine { .. } | Format::I32 | Format::I64 => {}
        }
    }

    /// A random scale near `scale`. Storing it as E8M0 rounds it down, to one of the two powers of two around `scale`.
    fn scale_near(&mut self, scale: f32, kind: Scale) -> f32 {
        scale * self.uniform(if kind == Scale::E8M0 { 1.0..2.0 } else { 0.75..1.25 })
    }
}

fn exponent(value: f32) -> u8 {
    (value.to_bits() >> 23) as u8
}

fn stored(value: f32, kind: Scale) -> impl Iterator<Item = u8> {
    let bits = match kind {
        Scale::E8M0 => exponent(value).into(),
        Scale::BF16 => bf16::from_f32(value).to_bits().into(),
        Scale::F16 => f16::from_f32(value).to_bits().into(),
        Scale::F32 => value.to_bits(),
    };
    bits.to_le_bytes().into_iter().take(kind.bytes())
}

/// The standard deviation of uniformly drawn codes under a scale of 1.
#[inline]
fn code_deviation(format: Format) -> f32 {
    match format {
        Format::F32 | Format::F16 | Format::BF16 | Format::I32 | Format::I64 => 1.0,
        Format::Q4_0 | Format::Q4_1 => 4.6,
        Format::Q5_0 | Format::Q5_1 => 9.2,
        Format::Q8_0 => 74.0,
        Format::Q2_K => 13.9,
        Format::Q3_K => 43.0,
        Format::Q4_K => 258.0,
        Format::Q5_K => 527.0,
        Format::Q6_K => 1366.0,
        Format::IQ1_S | Format::IQ1_M | Format::IQ1_XS | Format::IQ1_XXS | Format::IQ1_XXXS => 7.3,
        Format::IQ2_XXS | Format::IQ2_XS | Format::IQ2_S => 53.0,
        Format::IQ3_XXS | Format::IQ3_S => 145.0,
        Format::IQ4_NL => 68.0,
        Format::IQ4_XS => 1256.0,
        Format::MXFP4 | Format::FP4 => 2.93,
        Format::FP8 { .. } | Format::MXFP8 => 106.0,
        Format::Affine { bits, .. } => (1 << bits) as f32 / 12f32.sqrt(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensors_have_the_deviation_asked_for() {
        for format in Format::weights() {
            let values = Rng::new(1).tensor("t", format, &[512, 1024], 0.05).to_f32();
            let count = values.len() as f32;
            let mean = values.iter().sum::<f32>() / count;
            let deviation = (values.iter().map(|v| v * v).sum::<f32>() / count).sqrt();
            assert!(mean.abs() < 1e-3 && (0.04..0.065).contains(&deviation), "{format}: {mean}, {deviation}");
        }
    }
}
