//! Joins each quantized tensor with its scales and biases, and infers its format from their types and shapes.

use std::collections::{BTreeMap, HashSet};

use safetensors::Dtype;

use crate::checkpoint::{Fault, Listed};
use crate::{Bytes, Error, Format, Result, Scale, Tensor};

pub(crate) const SUPPORTED: &str =
    "F32, F16, BF16, DeepSeek's FP8 and FP4, and MLX's affine, mxfp4 and mxfp8";

/// One entry of a safetensors header, with its bytes.
pub(super) struct Stored {
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    pub data: Bytes,
}

type StoredTensors = BTreeMap<String, Stored>;

pub(super) fn join_all(tensors: &StoredTensors, tile: u16) -> Result<Vec<Listed>> {
    let parts: HashSet<_> =
        tensors.keys().flat_map(|name| parts(name, tensors)).map(|(name, _)| name).collect();
    tensors.keys().filter(|name| !parts.contains(name)).map(|name| join(name, tensors, tile)).collect()
}

/// The scales and biases of a quantised tensor, under MLX's names, DeepSeek's or transformers'.
fn parts<'a>(name: &str, tensors: &'a StoredTensors) -> Vec<(&'a String, &'a Stored)> {
    let stem = name.strip_suffix(".weight").unwrap_or(name);
    let candidates = match tensors[name].dtype {
        Dtype::U32 => [format!("{stem}.scales"), format!("{stem}.biases")],
        Dtype::F8_E4M3 | Dtype::I8 => [format!("{stem}.scale"), format!("{name}_scale_inv")],
        _ => return Vec::new(),
    };
    candidates.iter().filter_map(|name| tensors.get_key_value(name)).collect()
}

fn scale_type(dtype: Dtype) -> Option<Scale> {
    match dtype {
        Dtype::F8_E8M0 | Dtype::U8 => Some(Scale::E8M0),
        Dtype::BF16 => Some(Scale::BF16),
        Dtype::F16 => Some(Scale::F16),
        Dtype::F32 => Some(Scale::F32),
        _ => None,
    }
}

/// Whether there is one scale for each 32 values of a row, as in V4.1's Engram tables.
fn scales_each_row(values: &Stored, scales: &Stored) -> bool {
    matches!(values.shape[..], [rows, cols] if rows > 1 && cols.is_multiple_of(32) && scales.shape == [rows, cols / 32])
}

fn join(name: &str, tensors: &StoredTensors, tile: u16) -> Result<Listed> {
    let stored = &tensors[name];
    let parts = parts(name, tensors).into_iter().map(|(_, part)| part).collect::<Vec<_>>();
    let unknown =
        |kind: String| Ok(Listed::Unreadable { name: name.to_owned(), fault: Fault::UnknownType(kind) });
    let cols = |stored: &Stored| stored.shape.last().copied().unwrap_or(1);
    // The bits of codes that share a scale. MLX packs codes into 32-bit words.
    let group_bits = |scales: &Stored| cols(stored).saturating_mul(32).checked_div(cols(scales)).unwrap_or(0);

    let scale = parts.first().and_then(|scales| scale_type(scales.dtype));
    let format = match (stored.dtype, scale, &parts[..]) {
        (Dtype::F32, ..) => Format::F32,
        (Dtype::F16, ..) => Format::F16,
        (Dtype::BF16, ..) => Format::BF16,
        (Dtype::I32, ..) => Format::I32,
        (Dtype::I64, ..) => Format::I64,
        (Dtype::F8_E4M3, Some(Scale::E8M0), [scales]) if scales_each_row(stored, scales) => Format::MXFP8,
        (Dtype::F8_E4M3, Some(scale), [_]) => Format::FP8 { tile, scale },
        (Dtype::I8, Some(Scale::E8M0), [_]) => Format::FP4,
        (Dtype::U32, Some(Scale::E8M0), [scales]) => match group_bits(scales) {
            256 => Format::MXFP8,
            128 => Format::FP4,
            64 => return unknown("NVFP4".to_owned()),
            bits => return unknown(format!("{bits} bits to a scale")),
        },
        (Dtype::U32, Some(scale), [scales, biases]) if scales.dtype == biases.dtype => {
            // This may be the wrong split: see `Tensor::with_cols`.
            let Some((bits, group)) = Format::affine_splits(group_bits(scales)).next() else {
                return unknown(format!("affine with {} bits to a group", group_bits(scales)));
            };
            Format::Affine { bits, group, scale }
        }
        (Dtype::F8_E4M3 | Dtype::I8, _, []) | (Dtype::U32, Some(_), [_]) | (Dtype::U32, _, []) => {
            return Ok(Listed::Unreadable { name: name.to_owned(), fault: Fault::Incomplete });
        }
        (Dtype::U8, ..) if tensors.contains_key(&format!("{name}_scale")) => {
            return unknown("NVFP4".to_owned());
        }
        (dtype, _, [scales, ..]) => return unknown(format!("{dtype} with {} scales", scales.dtype)),
        (dtype, ..) => return unknown(dtype.to_string()),
    };

    if stored.data.is_empty() {
        return Ok(Listed::Unreadable { name: name.to_owned(), fault: Fault::Empty });
    }
    let mut shape = stored.shape.clone();
    if let Some(cols) = shape.last_mut() {
        *cols = *cols * stored.dtype.bitsize() / 8 / format.block_bytes() * format.block_values();
    }
    // Comparing only sizes would accept transposed scales.
    if let (Some(scaling), Some(scales)) = (format.scaling(), parts.first())
        && shape.last().is_none_or(|width| width.div_ceil(scaling.cols) != cols(scales))
    {
        let what =
            format!("has scales of the shape {:?}, which do not suit {shape:?} in {format}", scales.shape);
        return Err(Error::BadTensor { tensor: name.to_owned(), what });
    }
    let planes = std::iter::once(stored).chain(parts).map(|part| part.data.clone());
    Tensor::new(name, format, &shape, Vec::from_iter(planes)).map(Listed::Known)
}
