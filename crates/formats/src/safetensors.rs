//! Safetensors shards. DeepSeek stores a quantised `X.weight` apart from its `X.scale`; here they are one tensor.

use std::collections::BTreeMap;

use safetensors::Dtype;
use safetensors::tensor::Metadata as Header;

use crate::{Bytes, Error, Format, Metadata, Result, Tensor};

/// The limit that the format's own library sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;

struct Stored {
    dtype: Dtype,
    shape: Vec<usize>,
    data: Bytes,
}

/// Whether a file starts as safetensors do: a length, then a JSON object.
pub(crate) fn recognise(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub(crate) fn read(config: &Metadata, shards: &[(String, Bytes)]) -> Result<Vec<Tensor>> {
    let mut stored = BTreeMap::new();
    for (file, bytes) in shards {
        for (name, tensor) in read_shard(file, bytes)? {
            if stored.insert(name.clone(), tensor).is_some() {
                return Err(Error::BadTensor { tensor: name, what: "is stored twice".to_owned() });
            }
        }
    }
    let tile = fp8_tile(config)?;
    let weights = stored.iter().filter(|(_, tensor)| tensor.dtype != Dtype::F8_E8M0);
    weights.map(|(name, tensor)| join(name, tensor, &stored, tile)).collect()
}

fn read_shard(file: &str, bytes: &Bytes) -> Result<Vec<(String, Stored)>> {
    let damaged = |what| Error::Damaged { file: file.to_owned(), what };
    let part = |offset: u64, len: u64| {
        let (has, needs) = (bytes.len() as u64, offset.saturating_add(len));
        bytes.get(offset, len).ok_or_else(|| Error::Truncated { file: file.to_owned(), has, needs })
    };
    if bytes.len() > 8 && !recognise(bytes) {
        return Err(Error::foreign(file, bytes));
    }
    let len = u64::from_le_bytes(part(0, 8)?.as_chunks().0[0]);
    if len > MAX_HEADER_BYTES {
        return Err(damaged(format!("its header claims {len} bytes")));
    }
    let header: Header = serde_json::from_slice(&part(8, len)?)
        .map_err(|error| damaged(format!("its header is invalid ({})", error.to_string().escape_debug())))?;
    let data = part(8 + len, header.data_len() as u64)?;
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let (start, end) = info.data_offsets;
        (name, Stored { dtype: info.dtype, shape: info.shape.clone(), data: data.slice(start..end) })
    });
    Ok(tensors.collect())
}

fn fp8_tile(config: &Metadata) -> Result<u16> {
    let key = "quantization_config.weight_block_size";
    match config.optional::<Vec<u32>>(key)?.as_deref() {
        None => Ok(128),
        Some(&[rows, cols]) if rows == cols && rows.is_power_of_two() && (16..=1024).contains(&rows) => {
            Ok(rows as u16)
        }
        Some(_) => Err(config.bad(key, "a square whose side is a power of two from 16 to 1024")),
    }
}

fn join(name: &str, tensor: &Stored, all: &BTreeMap<String, Stored>, tile: u16) -> Result<Tensor> {
    let unknown = |found| Error::UnknownType {
        tensor: name.to_owned(),
        found,
        supported: "F32, F16, BF16, and DeepSeek's FP8 and FP4 with E8M0 scales".to_owned(),
    };
    let mut shape = tensor.shape.clone();
    let format = match (tensor.dtype, shape.as_mut_slice()) {
        (Dtype::F32, _) => Format::F32,
        (Dtype::F16, _) => Format::F16,
        (Dtype::BF16, _) => Format::BF16,
        (Dtype::I32, _) => Format::I32,
        (Dtype::I64, _) => Format::I64,
        (Dtype::F8_E4M3, [_, _]) => Format::FP8 { tile },
        (Dtype::I8, [_, pairs]) => {
            *pairs = pairs.saturating_mul(2);
            Format::FP4
        }
        (other, _) => return Err(unknown(other.to_string())),
    };
    let scale_name = format!("{}.scale", name.strip_suffix(".weight").unwrap_or(name));
    let scales = match (format.scale_tile(), all.get(&scale_name)) {
        (None, _) => None,
        (Some(_), Some(scales)) if scales.dtype == Dtype::F8_E8M0 => Some(scales.data.clone()),
        (Some(_), Some(scales)) => return Err(unknown(format!("{format} with {} scales", scales.dtype))),
        (Some(_), None) => {
            return Err(Error::BadTensor {
                tensor: name.to_owned(),
                what: format!("lacks its {scale_name:?}"),
            });
        }
    };
    Tensor::new(name, format, &shape, tensor.data.clone(), scales)
}
