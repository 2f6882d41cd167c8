//! Mat-vec and GEMM on one thread: some rows of a matrix times some inputs.
//!
//! For decode rows, each tile of weights is multiplied as soon as it is dequantized, so loads, dequantization and sums
//! overlap. For prefill rows, a few weight rows are dequantized first, and sums stay in registers.

use bytemuck::{Zeroable, cast_slice};
use minke_formats::TILE;
use minke_graph::{PASS_ROWS, Phase};

use super::floats::{PANEL, Rows, float_products, products};
use super::integers::{Columns, Rounded};
use super::simd::{Lanes, Vectorised, Vectors};
use super::tiles::Tiles;

/// Weight rows that are dequantized at once for prefill rows.
const DECODED_ROWS: usize = 4 * PANEL;

/// One row of activations, padded to whole tiles.
pub(super) struct Input {
    pub phase: Phase,
    floats: Rows,
    rounded: Vec<Rounded>,
}

impl Input {
    /// With `rounds`, it is also quantized to 8 bits, for the matrices whose format has integer codes.
    pub fn new(vectors: Vectors, values: &[f32], phase: Phase, rounds: bool) -> Self {
        struct Round<'a>(&'a [f32]);
        impl Vectorised for Round<'_> {
            type Output = Vec<Rounded>;

            #[inline(always)]
            fn run<S: Lanes>(self, simd: S) -> Vec<Rounded> {
                let mut tiles = Vec::with_capacity(self.0.len() / TILE);
                for values in self.0.as_chunks().0 {
                    tiles.push(Rounded::new(simd, values));
                }
                tiles
            }
        }
        let mut floats = Rows::new(1, values.len().next_multiple_of(TILE));
        floats.row_mut(0)[..values.len()].copy_from_slice(values);
        Self { phase, rounded: if rounds { vectors.run(Round(floats.row(0))) } else { Vec::new() }, floats }
    }
}

/// Sets `out[j][i]` to the `i`th weight row times `x[j]`. Prefill rows come first in `x`.
pub(super) fn multiply(weights: &Tiles, x: &[&Input], out: &mut [&mut [f32]]) {
    let vectors = weights.vectors;
    let rounds = weights.matrix.format().has_codes() && !x[0].rounded.is_empty();
    let (prefill, decode) = x.split_at(x.partition_point(|x| x.phase == Phase::Prefill));
    let (prefill_out, decode_out) = out.split_at_mut(prefill.len());
    for (x, out) in decode.chunks(PASS_ROWS).zip(decode_out.chunks_mut(PASS_ROWS)) {
        match x.len() {
            1 => vectors.run(MatVec::<1> { weights, rounds, x, out }),
            _ => vectors.run(MatVec::<PASS_ROWS> { weights, rounds, x, out }),
        }
    }
    match (prefill, prefill_out) {
        ([], _) => {}
        (x, out) if rounds => vectors.run(Gemm::<true> { weights, x, out }),
        (x, out) => vectors.run(Gemm::<false> { weights, x, out }),
    }
}

/// The mat-vec for up to `N` decode rows. A single row keeps its sum in a register.
struct MatVec<'a, 'b, const N: usize> {
    weights: &'a Tiles<'a>,
    rounds: bool,
    x: &'a [&'a Input],
    out: &'a mut [&'b mut [f32]],
}

/// The GEMM for prefill rows, on 8-bit integers if `ROUNDS`.
struct Gemm<'a, 'b, const ROUNDS: bool> {
    weights: &'a Tiles<'a>,
    x: &'a [&'a Input],
    out: &'a mut [&'b mut [f32]],
}

/// The running sums of the decode rows, for the weight row that is being dequantized.
#[repr(C, align(64))]
struct Sums<'a, 'b, S: Lanes, T, const N: usize> {
    sums: [S::f32s; N],
    x: [&'a [T]; N],
    out: &'a mut [&'b mut [f32]],
}

impl<'a, 'b, S: Lanes, T, const N: usize> Sums<'a, 'b, S, T, N> {
    #[inline(always)]
    fn new(x: &[&'a Input], tiles: impl Fn(&'a Input) -> &'a [T], out: &'a mut [&'b mut [f32]]) -> Self {
        Self { sums: [Zeroable::zeroed(); N], x: std::array::from_fn(|j| tiles(x[j.min(x.len() - 1)])), out }
    }

    #[inline(always)]
    fn add(&mut self, simd: S, [row, index]: [usize; 2], mul_add: impl Fn(&T, S::f32s) -> S::f32s) {
        for j in 0..self.out.len().clamp(1, N) {
            self.sums[j] = mul_add(&self.x[j][index], self.sums[j]);
            if index + 1 == self.x[j].len() {
                self.out[j][row] =
                    simd.reduce_sum_f32s(std::mem::replace(&mut self.sums[j], Zeroable::zeroed()));
            }
        }
    }
}

impl<const N: usize> Vectorised for MatVec<'_, '_, N> {
    type Output = ();

    #[inline(always)]
    fn run<S: Lanes>(self, simd: S) {
        if self.rounds {
            let mut sums = Sums::<S, _, N>::new(self.x, |x| &x.rounded, self.out);
            return self.weights.codes(
                simd,
                #[inline(always)]
                |row, index, codes| {
                    let weights = Columns::new(simd, codes);
                    sums.add(
                        simd,
                        [row, index],
                        #[inline(always)]
                        |x, sum| weights.mul_add::<_, true>(simd, x, sum),
                    );
                },
            );
        }
        let mut sums = Sums::<S, _, N>::new(self.x, |x| x.floats.row::<f32>(0).as_chunks().0, self.out);
        self.weights.floats(
            simd,
            #[inline(always)]
            |row, index, weights| {
                sums.add(
                    simd,
                    [row, index],
                    #[inline(always)]
                    |x, sum| simd.add_f32s(sum, dot(simd, weights, x)),
                );
            },
        );
    }
}

/// The dot product of two tiles, lane by lane. It is summed in four chains, so that no addition waits for the one
/// before.
#[inline(always)]
fn dot<S: Lanes>(simd: S, a: &[f32; TILE], b: &[f32; TILE]) -> S::f32s {
    let mut sums = [simd.splat_f32s(0.0); 4];
    for (a, b) in cast_slice(a).as_chunks::<4>().0.iter().zip(cast_slice(b).as_chunks::<4>().0) {
        for i in 0..4 {
            sums[i] = simd.mul_add_e_f32s(a[i], b[i], sums[i]);
        }
    }
    simd.add_f32s(simd.add_f32s(sums[0], sums[1]), simd.add_f32s(sums[2], sums[3]))
}

impl Vectorised for Gemm<'_, '_, true> {
    type Output = ();

    #[inline(always)]
    fn run<S: Lanes>(self, simd: S) {
        let Self { weights, x, out } = self;
        let tiles = weights.count();
        let x = Vec::from_iter(x.iter().map(|x| &x.rounded[..]));
        let batch = batch(x.len());
        let mut decoded = Vec::with_capacity(batch * tiles);
        for (first, weights) in weights.split(batch) {
            decoded.clear();
            weights.codes(
                simd,
                #[inline(always)]
                |_, _, codes| decoded.push(Columns::new(simd, codes)),
            );
            let rows = Vec::from_iter(decoded.chunks(tiles));
            match weights.matrix.format().has_offsets() {
                true => integer_products::<_, true>(simd, (&rows, &x), (out, first)),
                false => integer_products::<_, false>(simd, (&rows, &x), (out, first)),
            }
        }
    }
}

#[inline(always)]
fn integer_products<S: Lanes, const OFFSETS: bool>(
    simd: S,
    both: (&[&[Columns]], &[&[Rounded]]),
    out: (&mut [&mut [f32]], usize),
) {
    products::<_, _, _, 2>(
        simd,
        both,
        out,
        #[inline(always)]
        |weights, x, sum| weights.mul_add::<_, OFFSETS>(simd, x, sum),
    );
}

impl Vectorised for Gemm<'_, '_, false> {
    type Output = ();

    #[inline(always)]
    fn run<S: Lanes>(self, simd: S) {
        let Self { weights, x, out } = self;
        let len = weights.matrix.cols().div_ceil(S::F32_LANES);
        let x = Vec::from_iter(x.iter().map(|x| x.floats.row(0)));
        // One extra cache line in each row keeps the rows from mapping to the same cache sets.
        let mut decoded = Rows::new(batch(x.len()), weights.count() * TILE + 16);
        for (first, weights) in weights.split(batch(x.len())) {
            weights.floats(
                simd,
                #[inline(always)]
                |row, index, values| decoded.row_mut(row).as_chunks_mut().0[index] = *values,
            );
            let rows = Vec::from_iter((0..weights.rows.len()).map(|row| &decoded.row(row)[..len]));
            float_products(simd, [&rows, &x], (out, first));
        }
    }
}

/// The weight rows to dequantize at once. With few inputs they should stay in the L1 cache; with many, each input
/// should be reused while it is there.
fn batch(inputs: usize) -> usize {
    if inputs > 6 { DECODED_ROWS } else { PANEL }
}
