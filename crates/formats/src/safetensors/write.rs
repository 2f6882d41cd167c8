use serde_json::{Map, json};

use crate::{Entry, Format, Scale, Tensor};

/// The names and dtypes under which a quantized tensor's planes are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// Bytes in `X.weight`, beside `X.scale`.
    DeepSeek,
    /// 32-bit words in `X.weight`, beside `X.scales` and `X.biases`.
    Mlx,
}

/// The header of a safetensors file. The caller appends each entry's planes, in order and without padding.
///
/// Panics if a format is one of ggml's blocks, or does not suit its shape.
pub fn header(entries: &[Entry], convention: Convention) -> Vec<u8> {
    let mut tensors = Map::new();
    let mut offset = 0;
    let mlx = convention == Convention::Mlx;
    for Entry { name, format, shape } in entries {
        let sizes = Tensor::plane_bytes(name, *format, shape).expect("the shape suits the format");
        let (&cols, outer) = shape.split_last().expect("a tensor has dimensions");
        let mut planes = vec![(name.clone(), format.name().to_owned(), shape.clone())];
        if let Some(scaling) = format.scaling() {
            let (dtype, width) = match format {
                _ if mlx => ("U32", format.row_bytes(cols) / 4),
                Format::FP4 => ("I8", cols / 2),
                _ => ("F8_E4M3", cols),
            };
            planes[0] = (name.clone(), dtype.to_owned(), [outer, &[width]].concat());

            let dtype = match scaling.scale {
                Scale::E8M0 => if mlx { "U8" } else { "F8_E8M0" }.to_owned(),
                float => format!("{float:?}"),
            };
            let mut shape = [outer, &[cols.div_ceil(scaling.cols)]].concat();
            shape[outer.len() - 1] = outer[outer.len() - 1].div_ceil(scaling.rows);
            let stem = name.trim_end_matches(".weight");
            let suffixes = [if mlx { "scales" } else { "scale" }, "biases"];
            planes.extend(suffixes.map(|suffix| (format!("{stem}.{suffix}"), dtype.clone(), shape.clone())));
        } else {
            assert_eq!(format.block_values(), 1, "safetensors has no {format}");
        }
        for ((name, dtype, shape), size) in planes.into_iter().zip(sizes) {
            tensors.insert(
                name,
                json!({"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}),
            );
            offset += size;
        }
    }
    tensors.insert("__metadata__".to_owned(), json!({"format": if mlx { "mlx" } else { "pt" }}));
    let mut text = serde_json::Value::from(tensors).to_string().into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    [&(text.len() as u64).to_le_bytes()[..], &text].concat()
}
