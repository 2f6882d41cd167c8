//! The codebooks (ggml's "grids") of IQ1_XS, IQ1_XXS and IQ1_XXXS. Only Unsloth's unmerged fork of llama.cpp defines
//! them, and it may change them, so users supply them as NumPy files.

use std::sync::Arc;

use npyz::{DType, Order, TypeChar};

use crate::{Error, Format, Result, read_npy_header};

/// The name of the file that holds a format's codebook.
pub fn grid_file(format: Format) -> String {
    format!("{}.grid.npy", format.name().to_lowercase())
}

/// Reads a codebook from a `.npy` file: int8, `[points, 8]`, in C order.
pub fn read_grid(format: Format, path: &str, npy: &[u8]) -> Result<Arc<[i8]>> {
    let points = format.codebook().len() / 8;
    parse_grid(npy, points).ok_or_else(|| Error::Damaged {
        file: path.to_owned(),
        what: format!("{format} needs a NumPy array of {points} by 8 int8 values from -1 to 1"),
    })
}

fn parse_grid(npy: &[u8], points: usize) -> Option<Arc<[i8]>> {
    let (mut header_bytes, data) = npy.split_at(npy.len().checked_sub(8 * points)?);
    let header = read_npy_header(&mut header_bytes)?;
    let DType::Plain(dtype) = header.dtype() else { return None };
    let values: &[i8] = bytemuck::cast_slice(data);
    let is_grid = header_bytes.is_empty()
        && dtype.type_char() == TypeChar::Int
        && dtype.size_field() == 1
        && header.order() == Order::C
        && header.shape() == [points as u64, 8]
        && values.iter().all(|value| (-1..=1).contains(value));
    is_grid.then(|| values.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "{'descr': '|i1', 'fortran_order': False, 'shape': (256, 8), }\n";

    fn npy(header: &str) -> Vec<u8> {
        let len = (header.len() as u16).to_le_bytes();
        [&b"\x93NUMPY\x01\x00"[..], &len, header.as_bytes(), &[255; 2048]].concat()
    }

    fn read(npy: &[u8]) -> Result<Arc<[i8]>> {
        read_grid(Format::IQ1_XXXS, "f", npy)
    }

    #[test]
    fn versions_1_and_2_are_read() {
        let version_1 = npy(HEADER);
        let version_2 = [&b"\x93NUMPY\x02\x00"[..], &version_1[8..10], &[0, 0], &version_1[10..]].concat();
        for file in [version_1, version_2] {
            assert_eq!(read(&file).unwrap()[..], [-1; 2048]);
        }
    }

    #[test]
    fn other_arrays_and_damaged_headers_are_refused() {
        let edited = |old, new| npy(&HEADER.replace(old, new));
        let whole = npy(HEADER);
        let deep = "{".repeat(60_000);
        for file in [
            edited("i1", "u1"),
            edited("False", "True"),
            edited("256, 8", "8, 256"),
            edited("256", "18446744073709551615"),
            edited("256", "0xffffffffffffffff"),
            edited("256", &deep),
            [&b"\x93NUMPY\x02\x00\xff\xff\xff\xff"[..], &whole[10..]].concat(),
            [&whole[..], &[0]].concat(),
            [&whole[..whole.len() - 1], &[2]].concat(),
            whole[..whole.len() - 1].to_vec(),
            Vec::new(),
        ] {
            assert!(read(&file).unwrap_err().to_string().contains("256 by 8 int8"));
        }
    }
}
