use std::ops::Range;

use crate::{Bytes, Error, Format, Result, decode};

/// A tensor as its file stores it: row-major, each row a whole number of blocks.
///
/// Its bytes always match its shape, so nothing that follows the shape can read out of bounds.
#[derive(Clone, Debug)]
pub struct Tensor {
    name: String,
    format: Format,
    shape: Vec<usize>,
    data: Bytes,
    scales: Option<Bytes>,
}

impl Tensor {
    /// Checks the parts against each other. `shape` runs from the outermost dimension to the columns.
    pub fn new(
        name: impl Into<String>,
        format: Format,
        shape: &[usize],
        data: Bytes,
        scales: Option<Bytes>,
    ) -> Result<Self> {
        let name = name.into();
        let needed = Self::data_bytes(&name, format, shape)?;
        let tensor = Self { name, format, shape: shape.to_vec(), data, scales };
        if needed != tensor.data.len() as u64 {
            let has = tensor.data.len();
            return Err(tensor.bad(format!("has {has} bytes, but {shape:?} in {format} needs {needed}")));
        }
        let has = tensor.scales.as_ref().map_or(0, |scales| scales.len());
        let needed = tensor.scale_bytes(tensor.rows());
        if has != needed {
            return Err(tensor.bad(format!("has {has} scales, but {shape:?} in {format} needs {needed}")));
        }
        Ok(tensor)
    }

    /// The size that `shape` has in `format`, without any separate scales.
    pub fn data_bytes(name: &str, format: Format, shape: &[usize]) -> Result<u64> {
        let bad = |what| Error::BadTensor { tensor: name.to_owned(), what };
        let values = shape.iter().try_fold(1u64, |n, &dim| n.checked_mul(dim as u64));
        let values = values.filter(|values| (1..1 << 60).contains(values));
        let values = values.ok_or_else(|| bad(format!("has the impossible shape {shape:?}")))?;
        let (cols, block) = (shape.last().copied().unwrap_or(1), format.block_values());
        if !cols.is_multiple_of(block) {
            return Err(bad(format!("has rows of {cols} values, but {format} comes in blocks of {block}")));
        }
        Ok(values / block as u64 * format.block_bytes() as u64)
    }

    /// An F32 tensor. Panics if `values` do not fill `shape`.
    pub fn from_f32(name: &str, shape: &[usize], values: &[f32]) -> Self {
        let data = bytemuck::cast_slice(values).to_vec();
        Self::new(name, Format::F32, shape, data.into(), None).expect("values fill the shape")
    }

    /// An error about this tensor: `what` continues "tensor NAME …".
    pub fn bad(&self, what: String) -> Error {
        Error::BadTensor { tensor: self.name.clone(), what }
    }

    /// Its name in the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How its values are stored.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Its dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The innermost dimension.
    #[inline]
    pub fn cols(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// All other dimensions, multiplied.
    pub fn rows(&self) -> usize {
        self.shape.iter().rev().skip(1).product()
    }

    /// The values, then the separate scales if the format has any.
    pub fn planes(&self) -> impl Iterator<Item = &Bytes> {
        std::iter::once(&self.data).chain(&self.scales)
    }

    /// Bytes in all planes.
    pub fn size(&self) -> u64 {
        self.planes().map(|plane| plane.len() as u64).sum()
    }

    /// Scale bytes that cover the first `rows` rows.
    #[inline]
    fn scale_bytes(&self, rows: usize) -> usize {
        self.format
            .scale_tile()
            .map_or(0, |(down, across)| rows.div_ceil(down) * self.cols().div_ceil(across))
    }

    /// Some rows, as a matrix. They must start at the top of a scale tile.
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        assert!(self.format.scale_tile().is_none_or(|(down, _)| rows.start.is_multiple_of(down)));
        let row_bytes = self.format.row_bytes(self.cols());
        let scales = self.scale_bytes(rows.start)..self.scale_bytes(rows.end);
        Self {
            name: self.name.clone(),
            format: self.format,
            shape: vec![rows.len(), self.cols()],
            data: self.data.slice(rows.start * row_bytes..rows.end * row_bytes),
            scales: self.scales.as_ref().map(|all| all.slice(scales)),
        }
    }

    /// Decodes one row into `out`, which has `cols` values.
    #[inline(always)]
    pub fn decode_row(&self, row: usize, out: &mut [f32]) {
        let row_bytes = self.format.row_bytes(self.cols());
        let scales = match (&self.scales, self.format.scale_tile()) {
            (Some(scales), Some((down, _))) => &scales[self.scale_bytes(row / down * down)..],
            _ => &[],
        };
        decode::row(self.format, &self.data[row * row_bytes..][..row_bytes], scales, out);
    }

    /// Decodes every value. Meant for small tensors.
    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows() * self.cols()];
        for (row, out) in values.chunks_mut(self.cols()).enumerate() {
            self.decode_row(row, out);
        }
        values
    }

    /// Every value of an integer tensor; `None` for any other.
    pub fn to_i64(&self) -> Option<Vec<i64>> {
        match self.format {
            Format::I32 => {
                Some(self.data.as_chunks().0.iter().map(|b| i32::from_le_bytes(*b).into()).collect())
            }
            Format::I64 => Some(self.data.as_chunks().0.iter().map(|b| i64::from_le_bytes(*b)).collect()),
            _ => None,
        }
    }
}
