//! Quantizes activations to 8 bits, in the fragments that integer products take.

use bytemuck::{Pod, cast, cast_slice};
use minke_formats::TILE;

use super::integers::{Fragment, Run, dot, fragment};
use crate::fast::floats::{ROUNDER, Rows};
use crate::fast::simd::{CodeRange, Lanes, Vectorised, Vectors};

/// A run whose values are all smaller than this counts as zeros: a product with a subnormal scale takes some CPUs a
/// hundred times as long.
const LEAST_PEAK: f32 = 1e-25;

/// Quantizes a row of activations, padded to whole tiles. Each run is scaled so that its peak becomes 127. That is its largest
/// magnitude, or where [`Lanes::SUMS_PAIRS`], that of a pair's sum if it is larger. A NaN or an infinity makes its run's scale
/// NaN.
pub(super) fn quantize(vectors: Vectors, values: &[f32]) -> Rows {
    vectors.run(Quantize(values))
}

struct Quantize<'a>(&'a [f32]);

impl Vectorised for Quantize<'_> {
    type Output = Rows;

    #[inline(always)]
    fn run<S: Lanes>(self, simd: S) -> Rows {
        let (whole, rest) = self.0.as_chunks();
        let mut last = [0.0; TILE];
        last[..rest.len()].copy_from_slice(rest);
        let in_tile = 16 / S::F32_LANES;
        let count = self.0.len().div_ceil(TILE) * in_tile;
        let mut row = Rows::new(1, count * size_of::<Fragment<S>>() / 4);
        for (index, fragment) in row.items_mut(0, count).iter_mut().enumerate() {
            *fragment = quantize_fragment(simd, whole.get(index / in_tile).unwrap_or(&last), index % in_tile);
        }
        row
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the values in registers")]
fn quantize_fragment<S: Lanes>(simd: S, tile: &[f32; TILE], index: usize) -> Fragment<S> {
    let zero = simd.splat_f32s(0.0);
    let runs: &[[[u8; 16]; 4]] = cast_slice(tile);
    // `values[j][i]` has value `4 * j + i` of each lane's run.
    let mut values = [[zero; 4]; 4];
    let mut peaks = zero;
    let mut poison = zero;
    for j in 0..4 {
        values[j] = as_floats::<S>(simd.columns(
            #[inline(always)]
            |lane| &runs[Run::at::<S>(index, lane).index()][j],
        ));
        for value in values[j] {
            peaks = simd.max_f32s(peaks, simd.abs_f32s(value));
            // Zero times a value is NaN only if the value is not finite.
            poison = simd.mul_add_e_f32s(value, zero, poison);
        }
        if S::SUMS_PAIRS {
            for i in [0, 2] {
                peaks = simd.max_f32s(peaks, simd.abs_f32s(simd.add_f32s(values[j][i], values[j][i + 1])));
            }
        }
    }
    let is_zero = simd.less_than_f32s(peaks, simd.splat_f32s(LEAST_PEAK));
    let factors = simd.div_f32s(simd.splat_f32s(127.0), simd.max_f32s(peaks, simd.splat_f32s(LEAST_PEAK)));
    let scales = simd.select_f32s(is_zero, zero, simd.mul_f32s(peaks, simd.splat_f32s(1.0 / 127.0)));
    let scales = simd.add_f32s(scales, poison);

    let mut codes = [simd.splat_u32s(0); 4];
    for j in 0..4 {
        for i in 0..4 {
            let rounded = cast(simd.mul_add_e_f32s(values[j][i], factors, simd.splat_f32s(ROUNDER)));
            let byte = simd.and_u32s(rounded, simd.splat_u32s(0xff));
            codes[j] =
                simd.or_u32s(codes[j], simd.wrapping_dyn_shl_u32s(byte, simd.splat_u32s(8 * i as u32)));
        }
    }
    let sums = dot(simd, &[simd.splat_u32s(0x0101_0101); 4], &codes, CodeRange::UpTo(1));
    fragment::<S>(codes, [scales, simd.mul_f32s(simd.to_floats(sums), scales)])
}

#[inline(always)]
fn as_floats<S: Lanes>(bits: impl Pod) -> [S::f32s; 4] {
    cast(bits)
}

#[cfg(test)]
mod tests {
    use minke_formats::{Format, Tensor};
    use minke_graph::Phase;

    use super::super::{Forms, Input, WeightRows, multiply};
    use super::*;

    /// The product of 64 values with a row of Q8_0 weights that all equal `weight`.
    fn sum(vectors: Vectors, weight: i8, values: [f32; 64]) -> f32 {
        let block = [&half::f16::ONE.to_le_bytes()[..], &[weight as u8; 32]].concat();
        let row = Tensor::new("row", Format::Q8_0, &[1, 64], [block.repeat(2).into()]).unwrap();
        let x = Input::new(vectors, &values, Phase::Decode, Forms::of([Format::Q8_0], true));
        let mut sum = [0.0];
        multiply(&WeightRows::new(vectors, &row, 0..1), &[&x], &mut [&mut sum]);
        sum[0]
    }

    #[test]
    fn what_is_not_finite_reaches_the_sum() {
        for &vectors in Vectors::all() {
            let sum_with =
                |value| sum(vectors, 1, std::array::from_fn(|i| if i == 37 { value } else { 0.0 }));
            assert_eq!(sum_with(-127.0), -127.0, "{}", vectors.name());
            assert!(sum_with(f32::NAN).is_nan(), "{}", vectors.name());
            assert!(sum_with(f32::INFINITY).is_nan(), "{}", vectors.name());
        }
    }

    #[test]
    fn the_largest_products_do_not_saturate() {
        for &vectors in Vectors::all() {
            for (weight, value) in [(127, 1.0), (127, -1.0), (-128, 1.0), (-128, -1.0)] {
                let share = sum(vectors, weight, [value; 64]) / (64.0 * value * f32::from(weight));
                // A code of 63.5 is rounded to 64.
                assert!((0.999..1.008).contains(&share), "{} {weight} {value}: {share}", vectors.name());
            }
        }
    }
}
