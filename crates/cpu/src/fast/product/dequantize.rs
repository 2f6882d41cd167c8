//! Products in floats, and the formats that are dequantized straight into registers for them.
#![allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "ggml's names, as users know them")]

use std::marker::PhantomData;

use bytemuck::cast_slice;
use minke_formats::{Codes, TILE, f16_to_f32};

use super::tiles::{Tile, Values};
use super::{Input, Kernel, Out, Panel};
use crate::fast::floats::{Rows, float_products};
use crate::fast::simd::{Lanes, Vectorised, Vectors, load};

/// Reads a format as floats.
pub(super) trait Dequantize {
    type Tile: Tile;

    /// One vector of a tile's values, from value `first` on.
    fn vector<S: Lanes>(simd: S, tile: &Self::Tile, first: usize) -> S::f32s;
}

/// The kernel that multiplies in floats. A fragment is four vectors of consecutive values.
pub(super) struct Floats<D>(PhantomData<D>);

impl<D: Dequantize> Kernel for Floats<D> {
    type Tile = D::Tile;
    type Fragment<S: Lanes> = [S::f32s; 4];
    const LANE_VALUES: usize = 4;
    const INTERLEAVED: usize = 1;

    #[inline(always)]
    fn input(x: &Input) -> &Rows {
        floats(x)
    }

    #[inline(always)]
    fn read<S: Lanes>(simd: S, tile: &D::Tile, index: usize) -> [S::f32s; 4] {
        let mut fragment = [simd.splat_f32s(0.0); 4];
        for (i, vector) in fragment.iter_mut().enumerate() {
            *vector = D::vector(simd, tile, (4 * index + i) * S::F32_LANES);
        }
        fragment
    }

    /// The products are summed apart from `sum`, which shortens the dependency chain through it.
    #[inline(always)]
    fn mul_add<S: Lanes>(simd: S, weights: &[S::f32s; 4], x: &[S::f32s; 4], sum: S::f32s) -> S::f32s {
        let mut dot = simd.mul_f32s(weights[0], x[0]);
        for i in 1..4 {
            dot = simd.mul_add_e_f32s(weights[i], x[i], dot);
        }
        simd.add_f32s(sum, dot)
    }

    fn multiply_panel(vectors: Vectors, panel: Panel, x: &[&Input], out: Out) {
        vectors.run(MultiplyPanel { panel, x, out });
    }
}

#[inline(always)]
fn floats(x: &Input) -> &Rows {
    x.floats.as_ref().expect("the input has the forms that its matrices take")
}

/// The GEMM's inner loops, which all formats share.
struct MultiplyPanel<'a, 'b> {
    panel: Panel<'a>,
    x: &'a [&'a Input],
    out: Out<'a, 'b>,
}

impl Vectorised for MultiplyPanel<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Lanes>(self, simd: S) {
        let Self { panel, x, out } = self;
        let len = panel.cols.div_ceil(S::F32_LANES);
        let rows = Vec::from_iter((0..panel.rows).map(|row| panel.fragments.items(row, len)));
        let x = Vec::from_iter(x.iter().map(|x| floats(x).row(0)));
        float_products(simd, [&rows, &x], (out, panel.first));
    }
}

pub(super) struct F32;

impl Dequantize for F32 {
    type Tile = [u8; 4 * TILE];

    #[inline(always)]
    fn vector<S: Lanes>(_: S, tile: &Self::Tile, first: usize) -> S::f32s {
        load(&tile[4 * first..])
    }
}

pub(super) struct F16;

impl Dequantize for F16 {
    type Tile = [u8; 2 * TILE];

    #[inline(always)]
    fn vector<S: Lanes>(simd: S, tile: &Self::Tile, first: usize) -> S::f32s {
        simd.halves(&tile[2 * first..])
    }
}

pub(super) struct BF16;

impl Dequantize for BF16 {
    type Tile = [u8; 2 * TILE];

    #[inline(always)]
    fn vector<S: Lanes>(simd: S, tile: &Self::Tile, first: usize) -> S::f32s {
        simd.bfloats(&tile[2 * first..])
    }
}

/// Eight quant blocks, each an F16 scale and 32 signed bytes.
pub(super) struct Q8_0;

impl Dequantize for Q8_0 {
    type Tile = [u8; 8 * 34];

    #[inline(always)]
    fn vector<S: Lanes>(simd: S, tile: &Self::Tile, first: usize) -> S::f32s {
        let block = &tile.as_chunks::<34>().0[first / 32];
        let scale = f16_to_f32(load(block));
        simd.mul_f32s(simd.widen(cast_slice(&block[2 + first % 32..])), simd.splat_f32s(scale))
    }
}

/// Any format that has integer codes, through its decoder.
pub(super) struct AnyCodes;

impl Dequantize for AnyCodes {
    type Tile = Codes;

    #[inline(always)]
    fn vector<S: Lanes>(simd: S, tile: &Codes, first: usize) -> S::f32s {
        let run = first / 16;
        let codes = simd.widen(&tile.codes[run][first % 16..]);
        simd.mul_add_e_f32s(codes, simd.splat_f32s(tile.scales[run]), simd.splat_f32s(tile.offsets[run]))
    }
}

/// Any format, through its decoder.
pub(super) struct Any;

impl Dequantize for Any {
    type Tile = Values;

    #[inline(always)]
    fn vector<S: Lanes>(_: S, tile: &Values, first: usize) -> S::f32s {
        cast_slice(&tile.0)[first / S::F32_LANES]
    }
}
