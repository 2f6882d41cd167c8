use std::collections::BTreeMap;

use safetensors::tensor::Metadata as Header;

use super::join::{Stored, join_all};
use crate::checkpoint::Listed;
use crate::{Bytes, Error, Metadata, Result};

/// The limit that the format's own library sets.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Whether a file starts as safetensors do: a length, then a JSON object.
pub(crate) fn recognise(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

/// Whether `head` has the whole header, or states a length that is over the limit.
pub(crate) fn holds_header(head: &[u8]) -> bool {
    head.split_first_chunk().is_some_and(|(len, rest)| {
        !(rest.len() as u64 + 1..=MAX_HEADER_BYTES).contains(&u64::from_le_bytes(*len))
    })
}

pub(crate) fn read(config: &Metadata, shards: &[(String, Bytes)]) -> Result<Vec<Listed>> {
    let mut stored = BTreeMap::new();
    for (file, bytes) in shards {
        for (name, tensor) in read_shard(file, bytes)? {
            if stored.insert(name.clone(), tensor).is_some() {
                return Err(Error::BadTensor { tensor: name, what: "is stored twice".to_owned() });
            }
        }
    }
    join_all(&stored, fp8_tile(config)?)
}

fn read_shard(file: &str, bytes: &Bytes) -> Result<Vec<(String, Stored)>> {
    let damaged = |what| Error::Damaged { file: file.to_owned(), what };
    let part = |offset: u64, len: u64| {
        let has = bytes.len() as u64;
        let needs = offset.saturating_add(len);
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

/// The side of the square of FP8 weights that share a scale.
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
