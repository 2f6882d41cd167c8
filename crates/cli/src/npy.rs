//! NumPy files of logits: `[tokens, vocabulary]` in float32.
//!
//! minke adds a second array, which `numpy.load` passes over: uint32, holding its version, the window, and the tokens.
//! That is how a comparison with the logits of another text gets noticed.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

const MAGIC: &[u8; 6] = b"\x93NUMPY";
const TRAILER_VERSION: u32 = 1;

/// Version 1.0 of the format: a Python literal, padded so that the data starts at a multiple of 64.
fn write_header(out: &mut dyn Write, dtype: &str, shape: &str) -> io::Result<()> {
    let literal = format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': ({shape}), }}");
    let len = (MAGIC.len() + 4 + literal.len() + 1).next_multiple_of(64) - MAGIC.len() - 4;
    out.write_all(&[&MAGIC[..], &[1, 0], &(len as u16).to_le_bytes()].concat())?;
    writeln!(out, "{literal:<0$}", len - 1)
}

/// The rows follow.
pub fn begin(out: &mut dyn Write, tokens: usize, vocabulary: usize) -> io::Result<()> {
    write_header(out, "<f4", &format!("{tokens}, {vocabulary}"))
}

/// What the logits were computed from.
pub fn end(out: &mut dyn Write, window: usize, tokens: &[u32]) -> io::Result<()> {
    write_header(out, "<u4", &format!("{},", 2 + tokens.len()))?;
    out.write_all(bytemuck::cast_slice(&[&[TRAILER_VERSION, window as u32], tokens].concat()))
}

/// The shape of the next array, if it is of this type and in C's order.
fn read_header(file: &mut impl Read, dtype: &str) -> Option<Vec<u64>> {
    let mut start = [0; 10];
    file.read_exact(&mut start).ok().filter(|()| start.starts_with(MAGIC) && start[6] == 1)?;
    let mut literal = String::new();
    file.take(u16::from_le_bytes([start[8], start[9]]).into()).read_to_string(&mut literal).ok()?;
    let literal = literal.replace(' ', "");
    let plain = literal.contains(&format!("'descr':'{dtype}'")) && literal.contains("'fortran_order':False");
    let shape = literal.split_once("'shape':(").filter(|_| plain)?.1.split_once(')')?.0;
    shape.split_terminator(',').map(|dim| dim.parse().ok()).collect()
}

/// Saved logits, read a row at a time.
pub struct Saved {
    name: String,
    file: BufReader<File>,
    row: Vec<f32>,
}

impl Saved {
    /// Fails unless the file has a row for each of these tokens and, as far as it tells, was made of them.
    pub fn open(path: &Path, tokens: &[u32], window: usize, vocabulary: usize) -> Result<Self> {
        let name = path.display().to_string();
        let unreadable =
            |cause: io::Error| anyhow!("cannot read {name}: {cause}; check the path and its permissions");
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        let again = "save them again with `minke eval --save`";
        let shape = read_header(&mut file, "<f4").and_then(|shape| <[u64; 2]>::try_from(shape).ok());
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
        if read_header(&mut file, "<u4").is_some()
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

    pub fn next(&mut self) -> Result<&[f32]> {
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
