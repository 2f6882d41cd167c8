//! Int8 dot products of quantized weights and activations. Each lane of a vector sums one run of 16 values, so scales
//! apply once for four instructions.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use minke_formats::{Codes, TILE};

use super::floats::ROUNDER;
use super::simd::Lanes;

/// A run whose values are all smaller than this counts as zeros: a product with a subnormal scale takes some CPUs a
/// hundred times as long.
const LEAST_PEAK: f32 = 1e-25;

/// [`Codes`], with the bytes in the order of [`Lanes::columns`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct Columns {
    codes: [i32; 64],
    scales: [f32; 16],
    offsets: [f32; 16],
}

/// A tile of activations, quantized to 8 bits. In place of offsets it has the runs' sums, which the weights' offsets
/// multiply.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Rounded {
    columns: Columns,
    /// Each run's initial dot product, which cancels what [`Lanes::BIAS`] adds.
    start: [i32; 16],
}

impl Columns {
    /// A tile of weights, with [`Lanes::BIAS`] added to each code.
    #[inline(always)]
    pub fn new<S: Lanes>(simd: S, tile: &Codes) -> Self {
        Self::biased(simd, tile, S::BIAS)
    }

    #[inline(always)]
    fn biased<S: Lanes>(simd: S, tile: &Codes, bias: u8) -> Self {
        let mut columns = Self { codes: [0; 64], scales: tile.scales, offsets: tile.offsets };
        let groups = cast_slice_mut::<_, S::i32s>(&mut columns.codes).as_chunks_mut::<4>().0;
        for (group, runs) in groups.iter_mut().zip(tile.codes.chunks_exact(S::I32_LANES)) {
            for (target, column) in group.iter_mut().zip(simd.columns(runs)) {
                *target = simd.xor_i32s(column, simd.splat_i32s(i32::from_ne_bytes([bias; 4])));
            }
        }
        columns
    }

    /// `sum + self · x`, lane by lane.
    #[inline(always)]
    pub fn mul_add<S: Lanes, const OFFSETS: bool>(&self, simd: S, x: &Rounded, mut sum: S::f32s) -> S::f32s {
        for group in 0..16 / S::I32_LANES {
            let mut dots = cast_slice(&x.start)[group];
            for j in 4 * group..4 * group + 4 {
                dots = simd.dot(dots, cast_slice(&self.codes)[j], cast_slice(&x.columns.codes)[j]);
            }
            let scales = simd.mul_f32s(cast_slice(&self.scales)[group], cast_slice(&x.columns.scales)[group]);
            sum = simd.mul_add_e_f32s(simd.to_floats(dots), scales, sum);
            if OFFSETS {
                sum = simd.mul_add_e_f32s(
                    cast_slice(&self.offsets)[group],
                    cast_slice(&x.columns.offsets)[group],
                    sum,
                );
            }
        }
        sum
    }
}

impl Rounded {
    /// Scales each run so that its largest magnitude becomes 127. A NaN or an infinity anywhere makes all the scales
    /// NaN.
    #[inline(always)]
    pub fn new<S: Lanes>(simd: S, values: &[f32; TILE]) -> Self {
        let mut tile = Codes::ZERO;
        let zero = simd.splat_f32s(0.0);
        let mut rounded = [0.0f32; TILE];
        let runs = cast_slice::<_, S::f32s>(values).chunks_exact(16 / S::F32_LANES);
        let mut poison = zero;
        let places = cast_slice_mut::<_, S::f32s>(&mut rounded).chunks_exact_mut(16 / S::F32_LANES);
        for ((run, places), scale) in runs.zip(places).zip(&mut tile.scales) {
            let mut peaks = zero;
            for &vector in run {
                peaks = simd.max_f32s(peaks, simd.abs_f32s(vector));
                // Zero times a value is NaN only if the value is not finite.
                poison = simd.mul_add_e_f32s(vector, zero, poison);
            }
            let peak = simd.reduce_max_f32s(peaks);
            let factor = simd.splat_f32s(127.0 / peak.max(LEAST_PEAK));
            for (place, &vector) in places.iter_mut().zip(run) {
                *place = simd.mul_add_e_f32s(vector, factor, simd.splat_f32s(ROUNDER));
            }
            *scale = if peak < LEAST_PEAK { 0.0 } else { peak * (1.0 / 127.0) };
        }
        for (code, value) in tile.codes.as_flattened_mut().iter_mut().zip(&rounded) {
            *code = value.to_bits() as i8;
        }

        let mut columns = Columns::biased(simd, &tile, 0);
        let mut sums = [0i32; 16];
        let groups = cast_slice::<_, S::i32s>(&columns.codes).as_chunks::<4>().0;
        for (sum, group) in cast_slice_mut(&mut sums).iter_mut().zip(groups) {
            for &column in group {
                *sum = simd.dot(*sum, simd.splat_i32s(0x0101_0101), column);
            }
        }
        let mut start = [0; 16];
        let poison = simd.reduce_sum_f32s(poison);
        for (run, start) in start.iter_mut().enumerate() {
            columns.scales[run] += poison;
            columns.offsets[run] = columns.scales[run] * sums[run] as f32;
            *start = -i32::from(S::BIAS) * sums[run];
        }
        Self { columns, start }
    }
}

#[cfg(test)]
mod tests {
    use super::super::simd::{Vectorised, Vectors};
    use super::*;

    #[test]
    fn what_is_not_finite_reaches_the_sum() {
        struct SumWith(f32);
        impl Vectorised for SumWith {
            type Output = f32;

            fn run<S: Lanes>(self, simd: S) -> f32 {
                let x = Rounded::new(simd, &std::array::from_fn(|i| if i == 37 { self.0 } else { 0.0 }));
                let ones =
                    Columns::new(simd, &Codes { codes: [[1; 16]; 16], scales: [1.0; 16], ..Codes::ZERO });
                simd.reduce_sum_f32s(ones.mul_add::<_, false>(simd, &x, simd.splat_f32s(0.0)))
            }
        }
        for vectors in Vectors::all() {
            let [plain, nan, infinite] =
                [-127.0, f32::NAN, f32::INFINITY].map(|value| vectors.run(SumWith(value)));
            assert!(
                (plain + 127.0).abs() < 1e-4 && nan.is_nan() && !infinite.is_finite(),
                "{}",
                vectors.name()
            );
        }
    }
}
