//! Logits in a NumPy (`.npy`) file: a float32 matrix of `[tokens, vocabulary]`, written and read a row at a time.
//!
//! `eval` appends a second array, the trailer, which `numpy.load` ignores. It is uint32: a version, the length of an
//! evaluation window, and the token ids. From it, a comparison with the logits of another text is noticed.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use npyz::{DType, Order, WriteOptions, WriterBuilder};

const FLOAT32: &str = "<f4";
const UINT32: &str = "<u4";
const TRAILER_VERSION: u32 = 1;

fn dtype(name: &str) -> DType {
    DType::Plain(name.parse().expect("it is one of NumPy's types"))
}

fn write_header(out: &mut dyn Write, type_name: &str, shape: &[u64]) -> io::Result<()> {
    WriteOptions::new_header_only().dtype(dtype(type_name)).shape(shape).writer(out).write_header_only()?;
    Ok(())
}

/// Writes the matrix's header. The caller then writes a row of logits for each token.
pub fn begin(out: &mut dyn Write, tokens: usize, vocabulary: usize) -> io::Result<()> {
    write_header(out, FLOAT32, &[tokens as u64, vocabulary as u64])
}

/// Appends what the logits were computed from, after their last row.
pub fn write_trailer(out: &mut dyn Write, window: usize, tokens: &[u32]) -> io::Result<()> {
    let trailer = [&[TRAILER_VERSION, window as u32], tokens].concat();
    write_header(out, UINT32, &[trailer.len() as u64])?;
    out.write_all(bytemuck::cast_slice(&trailer))
}

/// Reads the next array's header, and returns its shape if it is row-major and has this type.
fn read_header(file: &mut impl Read, type_name: &str) -> Option<Vec<u64>> {
    let header = minke_formats::read_npy_header(file)?;
    (header.dtype() == dtype(type_name) && header.order() == Order::C).then(|| header.shape().to_vec())
}

/// Saved logits, read a row at a time.
pub struct SavedLogits {
    name: String,
    file: BufReader<File>,
    row: Vec<f32>,
}

impl SavedLogits {
    /// Fails unless the file has a row for each of these tokens and, if it has a trailer, was computed from them.
    pub fn open(path: &Path, tokens: &[u32], window: usize, vocabulary: usize) -> Result<Self> {
        let name = path.display().to_string();
        let unreadable =
            |cause: io::Error| anyhow!("cannot read {name}: {cause}; check the path and its permissions");
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        let again = "save them again with `minke eval --save`";
        let shape = read_header(&mut file, FLOAT32).and_then(|shape| <[u64; 2]>::try_from(shape).ok());
        let [rows, cols] =
            shape.with_context(|| format!("{name} is not a NumPy matrix of float32 logits; {again}"))?;
        ensure!(
            cols == vocabulary as u64,
            "{name} has {cols} logits in a row, but the model has {vocabulary}; compare models with one vocabulary"
        );
        ensure!(
            rows >= tokens.len() as u64,
            "{name} has {rows} rows, but the text has {} tokens; pass the same text, or -n {rows}",
            tokens.len()
        );

        let start = file.stream_position().map_err(unreadable)?;
        let end = rows.saturating_mul(4 * cols).saturating_add(start);
        ensure!(end <= file.seek(SeekFrom::End(0)).map_err(unreadable)?, "{name} is truncated; {again}");
        file.seek(SeekFrom::Start(end)).map_err(unreadable)?;
        let mut trailer = vec![0u32; 2 + tokens.len()];
        if read_header(&mut file, UINT32).is_some()
            && file.read_exact(bytemuck::cast_slice_mut(&mut trailer)).is_ok()
            && trailer[0] == TRAILER_VERSION
        {
            ensure!(
                trailer[2..] == *tokens,
                "{name} holds the logits of other tokens; pass the same text, or {again}"
            );
            let saved = trailer[1] as usize;
            ensure!(
                saved.min(tokens.len()) == window,
                "{name} was computed in windows of {saved} tokens, not {window}; pass -c {saved}"
            );
        }
        file.seek(SeekFrom::Start(start)).map_err(unreadable)?;
        Ok(Self { name, file, row: vec![0.0; vocabulary] })
    }

    pub fn next_row(&mut self) -> Result<&[f32]> {
        let Self { name, file, row } = self;
        file.read_exact(bytemuck::cast_slice_mut(row))
            .map_err(|cause| anyhow!("cannot read {name}: {cause}; try again"))?;
        ensure!(
            row.iter().all(|logit| logit.is_finite()),
            "{name} has logits that are not finite; save them again"
        );
        Ok(row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape_in(literal: &str) -> Option<Vec<u64>> {
        let file =
            [&b"\x93NUMPY\x01\x00"[..], &(literal.len() as u16).to_le_bytes(), literal.as_bytes()].concat();
        read_header(&mut file.as_slice(), FLOAT32)
    }

    #[test]
    fn only_plain_headers_are_read() {
        let header =
            |shape: &str| format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}   \n");
        assert_eq!(shape_in(&header("(3, 301)")), Some(vec![3, 301]));
        assert_eq!(shape_in(&header("(3, 301)").replace("False", "True")), None);
        assert_eq!(shape_in(&header("(3, 301)").replace("<f4", "<f8")), None);
        assert_eq!(shape_in(&header("(9999999999, 9999999999)")), None);
        assert_eq!(shape_in(&header(&"(".repeat(60_000))), None);
    }

    #[test]
    fn a_written_header_is_read_back() {
        let mut file = Vec::new();
        begin(&mut file, 3, 301).unwrap();
        assert_eq!(read_header(&mut file.as_slice(), FLOAT32), Some(vec![3, 301]));
    }
}
