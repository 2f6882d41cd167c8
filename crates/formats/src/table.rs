//! A lookup table far larger than memory, such as V4.1's Engram embeddings, which is read a few rows at a time.

use std::ops::Range;

use crate::{Bytes, Format, Result, Tensor};

/// E8M0's byte for a scale of 1.
const UNIT_SCALE: u8 = 127;

/// The layouts in which GGUFs store FP8 (E4M3) tables. None is a [`Format`]: all are converted to MXFP8 as they are
/// read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fp8Layout {
    /// Type 43 in llama.cpp: a byte for each value.
    Bare,
    /// Type 43 in Unsloth's fork: each 32 values follow their scale.
    Blocks,
    /// I8 in ds4: a row's values, then its scales.
    ScalesLast,
}

/// A matrix whose rows are read from its file on demand. It uses positioned reads, so a file that has shrunk or gone
/// gives an error, never SIGBUS.
#[derive(Clone, Debug)]
pub struct Table {
    name: String,
    format: Format,
    fp8_layout: Option<Fp8Layout>,
    rows: usize,
    cols: usize,
    planes: Vec<Bytes>,
}

impl Table {
    pub(crate) fn of(tensor: &Tensor) -> Result<Self> {
        let format = tensor.format();
        if format.is_integer() || format.tile_rows() > 1 {
            return Err(tensor.bad(format!("is a table, which cannot have the type {format}")));
        }
        let name = tensor.name().to_owned();
        let planes = tensor.planes().to_vec();
        Ok(Self { name, format, fp8_layout: None, rows: tensor.rows(), cols: tensor.cols(), planes })
    }

    /// `cols` is a multiple of 32, and the bytes are a whole number of rows.
    pub(crate) fn from_fp8(name: String, layout: Fp8Layout, [rows, cols]: [usize; 2], bytes: Bytes) -> Self {
        Self { name, format: Format::MXFP8, fp8_layout: Some(layout), rows, cols, planes: vec![bytes] }
    }

    /// Its name in the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The format of the tensors that [`read`](Self::read) returns.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.cols]
    }

    /// Bytes in the file.
    pub fn size(&self) -> u64 {
        self.planes.iter().map(|plane| plane.len() as u64).sum()
    }

    /// Reads a range of rows. Panics if it is out of bounds.
    pub fn read(&self, rows: Range<usize>) -> Result<Tensor> {
        let copy = |plane: &Bytes| {
            let row_bytes = plane.len() / self.rows;
            plane.slice(rows.start * row_bytes..rows.end * row_bytes).read()
        };
        let mut planes = self.planes.iter().map(copy).collect::<Result<Vec<_>>>()?;
        if let Some(layout) = self.fp8_layout {
            planes = layout.split_scales(&planes[0], self.cols).into();
        }
        let planes = Vec::from_iter(planes.into_iter().map(Bytes::from));
        Tensor::new(&self.name, self.format, &[rows.len(), self.cols], planes)
    }
}

impl Fp8Layout {
    /// Splits whole stored rows into a plane of values and a plane of scales.
    fn split_scales(self, bytes: &[u8], cols: usize) -> [Vec<u8>; 2] {
        let (unit, values, scales) = match self {
            Self::Bare => return [bytes.to_vec(), vec![UNIT_SCALE; bytes.len() / 32]],
            Self::Blocks => (33, 1..33, 0..1),
            Self::ScalesLast => (cols / 32 * 33, 0..cols, cols..cols / 32 * 33),
        };
        [values, scales]
            .map(|part| bytes.chunks(unit).flat_map(|unit| &unit[part.clone()]).copied().collect())
    }
}
