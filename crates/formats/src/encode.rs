//! The few formats that minke writes. The quantisers give the same bytes as ggml's reference ones.

use half::{bf16, f16};

use crate::{Format, Tensor};

impl Tensor {
    /// Its bytes in a format of ggml's: its own, F32, BF16, Q8_0 or Q4_0, or without any loss, MXFP4 from FP4 and I32
    /// from ids that fit. Panics for any other, or if the rows are no whole number of blocks.
    pub fn encode(&self, format: Format) -> Vec<u8> {
        assert!(self.cols().is_multiple_of(format.block_values()));
        let mut bytes = Vec::with_capacity(self.rows() * format.row_bytes(self.cols()));
        match (self.planes(), format) {
            ([data], _) if format == self.format() => bytes.extend_from_slice(data),
            ([data, scales], Format::MXFP4) if self.format() == Format::FP4 => {
                data.as_chunks()
                    .0
                    .iter()
                    .zip(&scales[..])
                    .for_each(|(pairs, &scale)| mxfp4(pairs, scale, &mut bytes));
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
        Format::Q8_0 => blocks.for_each(|block| q8_0(block, out)),
        Format::Q4_0 => blocks.for_each(|block| q4_0(block, out)),
        _ => panic!("there is no encoder for {format}"),
    }
}

/// Writes the scale that `of_peak` makes of the first value of the largest magnitude, and returns its inverse.
fn scale(block: &[f32; 32], of_peak: impl Fn(f32) -> f32, out: &mut Vec<u8>) -> f32 {
    let peak =
        block.iter().fold(block[0], |peak, &value| if value.abs() > peak.abs() { value } else { peak });
    let scale = of_peak(peak);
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
