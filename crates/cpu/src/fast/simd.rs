//! The inner loops, compiled for the widest vectors that the CPU turns out to have.

use minke_formats::Tensor;
use pulp::{Arch, Simd, WithSimd};

/// Rows of the left side that one pass keeps in registers.
pub(super) const PANEL: usize = 4;

/// Sets `out[j * stride + i]` to `left[i] · right[j]`, where `left` is a matrix whose rows are as long as those
/// of `right`. Each product is summed in the same order, however many stand beside it.
pub(super) fn products(left: &[f32], right: &[&[f32]], out: &mut [f32], stride: usize) {
    Arch::new().dispatch(Products { left, right, out, stride });
}

/// The kind of vectors in use, which decides the order of sums.
pub(crate) fn vectors() -> &'static str {
    struct Name;
    impl WithSimd for Name {
        type Output = &'static str;

        fn with_simd<S: Simd>(self, _: S) -> &'static str {
            std::any::type_name::<S>()
        }
    }
    Arch::new().dispatch(Name)
}

/// `sum += weight * x`.
pub(super) fn accumulate(sum: &mut [f32], terms: impl Iterator<Item = (f32, impl AsRef<[f32]>)>) {
    Arch::new().dispatch(
        #[inline(always)]
        || {
            for (weight, x) in terms {
                sum.iter_mut().zip(x.as_ref()).for_each(|(sum, x)| *sum += weight * x);
            }
        },
    );
}

/// Decodes rows of `tensor` from `first` on, until `out` is full.
pub(super) fn decode(tensor: &Tensor, first: usize, out: &mut [f32]) {
    Arch::new().dispatch(Decode { tensor, first, out });
}

/// Not a closure: one of this size is called through a shim, which is compiled for the narrowest CPU.
struct Decode<'a> {
    tensor: &'a Tensor,
    first: usize,
    out: &'a mut [f32],
}

impl WithSimd for Decode<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        for (i, row) in self.out.chunks_mut(self.tensor.cols()).enumerate() {
            self.tensor.decode_row(self.first + i, row);
        }
    }
}

struct Products<'a> {
    left: &'a [f32],
    right: &'a [&'a [f32]],
    out: &'a mut [f32],
    stride: usize,
}

impl WithSimd for Products<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { left, right, out, stride } = self;
        let Some(cols) = right.first().map(|row| row.len()) else { return };
        let rows = left.len() / cols;
        let (triples, rest) = right.as_chunks::<3>();
        for (j, triple) in triples.iter().enumerate() {
            sweep(simd, left, rows, triple, &mut out[3 * j * stride..], stride);
        }
        for (j, &row) in rest.iter().enumerate() {
            sweep(simd, left, rows, &[row], &mut out[(3 * triples.len() + j) * stride..], stride);
        }
    }
}

/// All of `left` against `N` rows. Four by three sums and their operands fill AVX2's 16 registers.
#[inline(always)]
fn sweep<S: Simd, const N: usize>(
    simd: S,
    left: &[f32],
    rows: usize,
    right: &[&[f32]; N],
    out: &mut [f32],
    stride: usize,
) {
    let cols = right[0].len();
    let whole = S::as_simd_f32s(right[0]).0.len();
    let split = |row| {
        let (vectors, tail) = S::as_simd_f32s(row);
        (&vectors[..whole], tail)
    };
    let right = right.map(split);
    for first in (0..rows).step_by(PANEL) {
        // A short last panel repeats its last row.
        let panel: [_; PANEL] =
            std::array::from_fn(|i| split(&left[(first + i).min(rows - 1) * cols..][..cols]));
        let mut sums = [[simd.splat_f32s(0.0); N]; PANEL];
        for k in 0..whole {
            for i in 0..PANEL {
                for j in 0..N {
                    sums[i][j] = simd.mul_add_e_f32s(panel[i].0[k], right[j].0[k], sums[i][j]);
                }
            }
        }
        let mut totals = [[0.0; N]; PANEL];
        for i in 0..PANEL {
            for j in 0..N {
                totals[i][j] = simd.reduce_sum_f32s(sums[i][j]);
            }
        }
        for (i, totals) in totals.iter().enumerate().take(rows - first) {
            for (j, total) in totals.iter().enumerate() {
                let tail: f32 = panel[i].1.iter().zip(right[j].1).map(|(a, b)| a * b).sum();
                out[j * stride + first + i] = total + tail;
            }
        }
    }
}
