use std::ops::Range;
use std::sync::Arc;

use crate::{Bytes, Error, Format, Result};

/// Describes a tensor that is to be written to a file.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name.
    pub name: String,
    /// A format that the file can hold.
    pub format: Format,
    /// Its dimensions, outermost first.
    pub shape: Vec<usize>,
}

impl Entry {
    /// Bytes in all its planes. Panics if the shape does not suit the format.
    pub fn size(&self) -> u64 {
        Tensor::plane_bytes(&self.name, self.format, &self.shape)
            .expect("the shape suits the format")
            .iter()
            .sum()
    }
}

impl From<&Tensor> for Entry {
    fn from(tensor: &Tensor) -> Self {
        Self { name: tensor.name.clone(), format: tensor.format, shape: tensor.shape.clone() }
    }
}

/// A tensor as its file stores it: row-major, each row a whole number of quant blocks. Its bytes are in *planes*: the
/// values, then any separate scales and biases.
///
/// Its bytes always match its shape, so nothing that follows the shape can read out of bounds.
#[derive(Clone, Debug)]
pub struct Tensor {
    name: String,
    format: Format,
    shape: Vec<usize>,
    planes: Vec<Bytes>,
    /// A codebook from the user, which replaces the format's built-in one.
    pub(crate) codebook: Option<Arc<[i8]>>,
}

impl Tensor {
    /// Fails unless the planes' sizes match the format and shape. `shape` runs from the outermost dimension to the
    /// columns.
    pub fn new(
        name: impl Into<String>,
        format: Format,
        shape: &[usize],
        planes: impl Into<Vec<Bytes>>,
    ) -> Result<Self> {
        let tensor =
            Self { name: name.into(), format, shape: shape.to_vec(), planes: planes.into(), codebook: None };
        let needed = Self::plane_bytes(&tensor.name, format, shape)?;
        let has: Vec<_> = tensor.planes.iter().map(|plane| plane.len() as u64).collect();
        if has != needed {
            return Err(
                tensor.bad(format!("has parts of {has:?} bytes, but {shape:?} in {format} needs {needed:?}"))
            );
        }
        Ok(tensor)
    }

    /// The size of each of the [`planes`](Self::planes) that `shape` has in `format`.
    pub fn plane_bytes(name: &str, format: Format, shape: &[usize]) -> Result<Vec<u64>> {
        let mut sizes = vec![Self::data_bytes(name, format, shape)?];
        if let (Some(scaling), Some((&cols, outer))) = (format.scaling(), shape.split_last()) {
            sizes.resize(1 + scaling.planes, scaling.bytes(outer.iter().product(), cols) as u64);
        }
        Ok(sizes)
    }

    /// The size that `shape` has in `format`, without any separate scales.
    pub(crate) fn data_bytes(name: &str, format: Format, shape: &[usize]) -> Result<u64> {
        let bad = |what| Error::BadTensor { tensor: name.to_owned(), what };
        let values = shape.iter().try_fold(1u64, |n, &dim| n.checked_mul(dim as u64));
        let values = values.filter(|values| (1..1 << 60).contains(values));
        let values = values.ok_or_else(|| bad(format!("has the impossible shape {shape:?}")))?;
        let cols = shape.last().copied().unwrap_or(1);
        let block = format.block_values();
        if !cols.is_multiple_of(block) {
            return Err(bad(format!("has rows of {cols} values, but {format} comes in blocks of {block}")));
        }
        Ok(values / block as u64 * format.block_bytes() as u64)
    }

    /// An F32 tensor. Panics if `values` do not fill `shape`.
    pub fn from_f32(name: &str, shape: &[usize], values: &[f32]) -> Self {
        let data = bytemuck::cast_slice(values).to_vec();
        Self::new(name, Format::F32, shape, [data.into()]).expect("values fill the shape")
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

    /// The product of all dimensions but the innermost.
    pub fn rows(&self) -> usize {
        self.shape.iter().rev().skip(1).product()
    }

    /// The values, then any separate scales and biases.
    pub fn planes(&self) -> &[Bytes] {
        &self.planes
    }

    /// A copy of the tensor with each plane replaced by one of the same length.
    pub fn map_planes(&self, replace: impl FnMut(&Bytes) -> Result<Bytes>) -> Result<Self> {
        let planes: Vec<_> = self.planes.iter().map(replace).collect::<Result<_>>()?;
        assert!(planes.iter().zip(&self.planes).all(|(new, old)| new.len() == old.len()));
        Ok(Self { planes, ..self.clone() })
    }

    /// The codebook's points, flattened. It is empty for most formats.
    pub fn codebook(&self) -> &[i8] {
        self.codebook.as_deref().unwrap_or(self.format.codebook())
    }

    /// Takes the codebook of `other`, for a tensor that was assembled from `other`'s quant blocks.
    pub fn with_codebook_of(self, other: &Self) -> Self {
        Self { codebook: other.codebook.clone(), ..self }
    }

    /// Bytes in all planes.
    pub fn size(&self) -> u64 {
        self.planes.iter().map(|plane| plane.len() as u64).sum()
    }

    /// Bytes of a plane that cover the first `rows` rows.
    #[inline]
    fn bytes_before(&self, plane: usize, rows: usize) -> usize {
        match self.format.scaling() {
            Some(scaling) if plane > 0 => scaling.bytes(rows, self.cols()),
            _ => rows * self.format.row_bytes(self.cols()),
        }
    }

    /// Some rows, as a matrix. They must start at the top of a scale tile.
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        assert!(rows.start.is_multiple_of(self.format.tile_rows()));
        let part = |(i, plane): (usize, &Bytes)| {
            plane.slice(self.bytes_before(i, rows.start)..self.bytes_before(i, rows.end))
        };
        Self {
            name: self.name.clone(),
            format: self.format,
            shape: vec![rows.len(), self.cols()],
            planes: self.planes.iter().enumerate().map(part).collect(),
            codebook: self.codebook.clone(),
        }
    }

    /// The tensor with rows of `cols` values, if its bytes can be read so; otherwise as it is.
    ///
    /// An affine tensor's stored shapes fix only the product of its bits and its group size. The expected row width
    /// decides between 8 by 32, 4 by 64 and 2 by 128, so no list of per-tensor settings has to be found and trusted.
    pub fn with_cols(&self, cols: usize) -> Self {
        let mut tensor = self.clone();
        if let Format::Affine { bits, group, scale } = self.format
            && let Some((bits, group)) = Format::affine_splits(usize::from(bits) * usize::from(group))
                .find(|&(_, other)| self.cols() / usize::from(group) * usize::from(other) == cols)
        {
            tensor.format = Format::Affine { bits, group, scale };
            tensor.shape.pop();
            tensor.shape.push(cols);
        }
        tensor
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
                Some(self.planes[0].as_chunks().0.iter().map(|b| i32::from_le_bytes(*b).into()).collect())
            }
            Format::I64 => {
                Some(self.planes[0].as_chunks().0.iter().map(|b| i64::from_le_bytes(*b)).collect())
            }
            _ => None,
        }
    }
}
