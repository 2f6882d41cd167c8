//! Quantization to the few formats that minke writes. The quantizers give the same bytes as ggml's reference ones.

use half::{bf16, f16};

use crate::{Format, Tensor};

impl Tensor {
    /// The tensor's bytes in a ggml format: the one it already has, F32, BF16, Q8_0 or Q4_0. FP4 also converts to
    /// MXFP4, and ids that fit to I32, both without loss. Panics for any other format, or if a row is not a whole
    /// number of quant blocks.
    pub fn encode(&self, format: Format) -> Vec<u8> {
        assert!(self.cols().is_multiple_of(format.block_values()));
        let mut bytes = Vec::with_capacity(self.rows() * format.row_bytes(self.cols()));
        match (self.planes(), format) {
            ([data], _) if format == self.format() => bytes.extend_from_slice(data),
            ([data, scales], Format::MXFP4) if self.format() == Format::FP4 => {
                for (pairs, &scale) in data.as_chunks().0.iter().zip(&scales[..]) {
                    mxfp4(pairs, scale, &mut bytes);
                }
            }
            (_, Format::I32) => {
                bytes.extend(
                    self.to_i64().expect("it holds ids").iter().flat_map(|&id| (id as i32).to_le_bytes()),
                );
            }
            _ => {
                let mut values = vec![0.0; self.cols()];
                for row in 0..self.rows() {
                    self.decode_row(row, &mut values);
                    encode_row(format, &values, &mut bytes);
                }
            }
        }
        bytes
    }
}

fn encode_row(format: Format, values: &[f32], out: &mut Vec<u8>) {
    let blocks = values.as_chunks().0.iter();
    match format {
        Format::F32 => out.extend(values.iter().flat_map(|value| value.to_le_bytes())),
        Format::BF16 => out.extend(values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes())),
        Format::Q8_0 => {
            for block in blocks {
                q8_0(block, out);
            }
        }
        Format::Q4_0 => {
            for block in blocks {
                q4_0(block, out);
            }
        }
        _ => panic!("there is no encoder for {format}"),
    }
}

/// Writes a block's F16 scale, and returns its inverse. `scale_of_peak` is called with the first value of the largest
/// magnitude.
fn scale(block: &[f32; 32], scale_of_peak: impl Fn(f32) -> f32, out: &mut Vec<u8>) -> f32 {
    let peak =
        block.iter().fold(block[0], |peak, &value| if value.abs() > peak.abs() { value } else { peak });
    let scale = scale_of_peak(peak);
    out.extend(f16::from_f32(scale).to_le_bytes());
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

fn q8_0(block: &[f32; 32], out: &mut Vec<u8>) {
    let inverse = scale(block, |peak| peak.abs() / 127.0, out);
    out.extend(block.map(|value| (value * inverse).round() as i8 as u8));
}

fn q4_0(block: &[f32; 32], out: &mut Vec<u8>) {
    let inverse = scale(block, |peak| peak / -8.0, out);
    nibbles(block.map(|value| ((value * inverse + 8.5) as u8).min(15)), out);
}

fn mxfp4(pairs: &[u8; 16], scale: u8, out: &mut Vec<u8>) {
    out.push(scale);
    nibbles(std::array::from_fn(|j| (pairs[j / 2] >> (j % 2 * 4)) & 15), out);
}

fn nibbles(codes: [u8; 32], out: &mut Vec<u8>) {
    out.extend((0..16).map(|j| codes[j] | codes[j + 16] << 4));
}
