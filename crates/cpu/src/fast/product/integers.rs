//! Products of quantized weights with activations that are quantized to 8 bits.
//!
//! Each SIMD lane sums one run of 16 values, so scales apply once for four dot product instructions. A fragment is six
//! vectors: four of codes, of which the jth has each run's jth four bytes, then two of floats with a value for each run.

use std::marker::PhantomData;

use bytemuck::cast;

use super::tiles::Tile;
use super::{Input, Kernel, Out, Panel, fragments};
use crate::fast::floats::{KERNEL_ROWS, Rows, padded, store};
use crate::fast::simd::{CodeRange, Lanes, Vectorised, Vectors};

/// The inputs that the GEMM keeps in the L2 cache. With 4,096 columns they take 150 kB.
const BLOCK_INPUTS: usize = 24;

/// The run that a lane holds: one half of one of a tile's eight blocks of 32 values.
///
/// Four consecutive lanes, which are 128 bits, hold the same half of four consecutive blocks, and the next four lanes the
/// other half. In most formats, codes then never have to cross from one 128 bits to another, which is slow.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub block: usize,
    pub half: usize,
}

impl Run {
    /// The run in a lane of a tile's `fragment`th fragment.
    #[inline(always)]
    pub fn at<S: Lanes>(fragment: usize, lane: usize) -> Self {
        let lane = fragment * S::F32_LANES + lane;
        Self { block: lane / 8 * 4 + lane % 4, half: lane / 4 % 2 }
    }

    /// Its index among the tile's 16 runs.
    #[inline(always)]
    pub fn index(self) -> usize {
        2 * self.block + self.half
    }
}

/// A fragment of weights, each of which is `scale * (code - zero point) + offset`.
pub(super) struct Weights<S: Lanes> {
    pub codes: [S::u32s; 4],
    pub scales: S::f32s,
    pub offsets: S::f32s,
}

/// Reads a format as integer codes.
pub(super) trait Unpack {
    type Tile: Tile;
    const CODES: CodeRange;
    const ZERO_POINT: u8 = 0;
    const HAS_OFFSETS: bool = false;

    fn unpack<S: Lanes>(simd: S, tile: &Self::Tile, fragment: usize) -> Weights<S>;
}

/// The kernel that multiplies in integers. The floats of a fragment of weights are scales and offsets. Those of an input
/// are scales and the sums of its runs, which the weights' offsets and zero point multiply.
pub(super) struct Integers<U>(PhantomData<U>);

pub(super) type Fragment<S> = [<S as pulp::Simd>::u32s; 6];

#[inline(always)]
pub(super) fn fragment<S: Lanes>([a, b, c, d]: [S::u32s; 4], floats: [S::f32s; 2]) -> Fragment<S> {
    [a, b, c, d, cast(floats[0]), cast(floats[1])]
}

impl<U: Unpack> Kernel for Integers<U> {
    type Tile = U::Tile;
    type Fragment<S: Lanes> = Fragment<S>;
    const LANE_VALUES: usize = 16;
    const INTERLEAVED: usize = 128;

    #[inline(always)]
    fn input(x: &Input) -> &Rows {
        x.integers.as_ref().expect("the input has the forms that its matrices take")
    }

    #[inline(always)]
    fn read<S: Lanes>(simd: S, tile: &U::Tile, index: usize) -> Fragment<S> {
        let Weights { mut codes, scales, offsets } = U::unpack(simd, tile, index);
        if matches!(U::CODES, CodeRange::Signed) {
            for column in &mut codes {
                *column = simd.xor_u32s(*column, simd.splat_u32s(u32::from_ne_bytes([S::SIGNED_BIAS; 4])));
            }
        }
        fragment::<S>(codes, [scales, offsets])
    }

    #[inline(always)]
    fn mul_add<S: Lanes>(simd: S, weights: &Fragment<S>, x: &Fragment<S>, sum: S::f32s) -> S::f32s {
        let dots = dot(simd, &weights[..4], &x[..4], U::CODES);
        add_scaled::<U, S>(simd, sum, dots, weights, x)
    }

    fn multiply_panel(vectors: Vectors, panel: Panel, x: &[&Input], out: Out) {
        vectors.run(MultiplyPanel::<U> { panel, x, out, format: PhantomData });
    }
}

/// For each lane, the dot product of its 16 codes of `weights` and of `x`.
#[inline(always)]
pub(super) fn dot<S: Lanes>(simd: S, weights: &[S::u32s], x: &[S::u32s], range: CodeRange) -> S::u32s {
    let mut sums = simd.splat_u32s(0);
    for (&weights, &x) in weights.iter().zip(x) {
        sums = simd.add_products(sums, weights, x, range);
    }
    simd.dots(sums, range)
}

/// Adds to `sum` the product of a fragment of weights and one of an input, given the dot products of their codes.
#[inline(always)]
fn add_scaled<U: Unpack, S: Lanes>(
    simd: S,
    sum: S::f32s,
    dots: S::u32s,
    &[.., scales, offsets]: &Fragment<S>,
    &[.., x_scales, x_sums]: &Fragment<S>,
) -> S::f32s {
    let zero_point = if matches!(U::CODES, CodeRange::Signed) { S::SIGNED_BIAS } else { U::ZERO_POINT };
    let dots = simd.to_floats(dots);
    let dots = match zero_point {
        0 => simd.mul_f32s(dots, cast(x_scales)),
        _ => {
            let correction = simd.mul_f32s(cast(x_sums), simd.splat_f32s(-f32::from(zero_point)));
            simd.mul_add_e_f32s(dots, cast(x_scales), correction)
        }
    };
    let sum = simd.mul_add_e_f32s(dots, cast(scales), sum);
    if U::HAS_OFFSETS { simd.mul_add_e_f32s(cast(offsets), cast(x_sums), sum) } else { sum }
}

/// The GEMM's inner loops.
struct MultiplyPanel<'a, 'b, U> {
    panel: Panel<'a>,
    x: &'a [&'a Input],
    out: Out<'a, 'b>,
    format: PhantomData<U>,
}

impl<U: Unpack> Vectorised for MultiplyPanel<'_, '_, U> {
    type Output = ();

    /// The micro-kernel takes as many inputs as leave its sums and operands in registers.
    #[inline(always)]
    fn run<S: Lanes>(self, simd: S) {
        if S::REGISTER_COUNT >= 32 { self.sweep::<S, 3>(simd) } else { self.sweep::<S, 2>(simd) }
    }
}

impl<U: Unpack> MultiplyPanel<'_, '_, U> {
    /// A few weight rows stay in the L1 cache while a block of inputs passes them, `N` at a time.
    #[inline(always)]
    fn sweep<S: Lanes, const N: usize>(self, simd: S) {
        let Self { panel, x, out, .. } = self;
        let count = fragments::<Integers<U>, S>(panel.cols);
        let rows = Vec::from_iter((0..panel.rows).map(|row| panel.fragments.items(row, count)));
        let x = Vec::from_iter(x.iter().map(|x| Integers::<U>::input(x).items(0, count)));
        for (x, out) in x.chunks(BLOCK_INPUTS).zip(out.chunks_mut(BLOCK_INPUTS)) {
            for (rows, first) in rows.chunks(KERNEL_ROWS).zip((panel.first..).step_by(KERNEL_ROWS)) {
                let weights = padded(rows, count);
                for (x, out) in x.chunks(N).zip(out.chunks_mut(N)) {
                    let totals = micro_kernel::<U, S, N>(simd, weights, padded(x, count));
                    for (out, totals) in out.iter_mut().zip(totals) {
                        store(totals, &mut out[first..][..rows.len()]);
                    }
                }
            }
        }
    }
}

/// For each input, its product with each weight row. Each has the bits that [`Integers::mul_add`] gives.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
fn micro_kernel<U: Unpack, S: Lanes, const N: usize>(
    simd: S,
    weights: [&[Fragment<S>]; KERNEL_ROWS],
    x: [&[Fragment<S>]; N],
) -> [[f32; KERNEL_ROWS]; N] {
    let mut sums = [[simd.splat_f32s(0.0); KERNEL_ROWS]; N];
    for k in 0..weights[0].len() {
        let mut partial = [[simd.splat_u32s(0); KERNEL_ROWS]; N];
        for column in 0..4 {
            for i in 0..KERNEL_ROWS {
                for j in 0..N {
                    partial[j][i] =
                        simd.add_products(partial[j][i], weights[i][k][column], x[j][k][column], U::CODES);
                }
            }
        }
        for i in 0..KERNEL_ROWS {
            for j in 0..N {
                let dots = simd.dots(partial[j][i], U::CODES);
                sums[j][i] = add_scaled::<U, S>(simd, sums[j][i], dots, &weights[i][k], &x[j][k]);
            }
        }
    }
    let mut totals = [[0.0; KERNEL_ROWS]; N];
    for j in 0..N {
        totals[j] = simd.totals(sums[j]);
    }
    totals
}
