//! Cache-line-aligned rows of floats, and the GEMM micro-kernels over them.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use super::simd::Lanes;

/// Rows of the left side whose sums a micro-kernel keeps in registers.
pub(super) const KERNEL_ROWS: usize = 4;

/// A CPU cache line. A load that straddles two costs as much as loading both.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; 16]);

/// A matrix that starts as zeros, with each row padded to whole cache lines.
pub(super) struct Rows {
    lines: Vec<Line>,
    stride: usize,
}

impl Rows {
    pub fn new(rows: usize, cols: usize) -> Self {
        Self { lines: vec![Line::zeroed(); rows * cols.div_ceil(16)], stride: cols.div_ceil(16) }
    }

    /// One row with its padding, as floats or as SIMD vectors.
    #[inline(always)]
    pub fn row<T: Pod>(&self, row: usize) -> &[T] {
        cast_slice(&self.lines[row * self.stride..][..self.stride])
    }

    #[inline(always)]
    pub fn row_mut<T: Pod>(&mut self, row: usize) -> &mut [T] {
        cast_slice_mut(&mut self.lines[row * self.stride..][..self.stride])
    }

    /// The first `count` items of a row, each of which is some SIMD vectors.
    #[inline(always)]
    pub fn items<T: Pod>(&self, row: usize, count: usize) -> &[T] {
        cast_slice(&self.row::<u8>(row)[..count * size_of::<T>()])
    }

    #[inline(always)]
    pub fn items_mut<T: Pod>(&mut self, row: usize, count: usize) -> &mut [T] {
        cast_slice_mut(&mut self.row_mut::<u8>(row)[..count * size_of::<T>()])
    }

    /// The first `rows` rows.
    #[inline(always)]
    pub fn first<T: Pod>(&self, rows: usize) -> Vec<&[T]> {
        (0..rows).map(|row| self.row(row)).collect()
    }
}

/// Sets `out[j][first + i]` to `left[i] · right[j]`, over the length of `left`'s rows. Each product is summed in the same
/// order, however many stand beside it.
#[inline(always)]
pub(super) fn float_products<S: Lanes>(simd: S, sides: [&[&[S::f32s]]; 2], out: (&mut [&mut [f32]], usize)) {
    if S::REGISTER_COUNT >= 32 {
        products::<S, 6>(simd, sides, out)
    } else {
        products::<S, 3>(simd, sides, out)
    }
}

/// [`float_products`], with sums for `N` rows of `right` at a time, which with their operands fill the registers.
#[inline(always)]
fn products<S: Lanes, const N: usize>(
    simd: S,
    [left, right]: [&[&[S::f32s]]; 2],
    (out, first): (&mut [&mut [f32]], usize),
) {
    let (whole, rest) = right.as_chunks::<N>();
    let (pairs, rest) = rest.as_chunks::<2>();
    let (out, out_rest) = out.split_at_mut(N * whole.len());
    for (right, out) in whole.iter().zip(out.chunks_mut(N)) {
        sweep(simd, left, right, out, first);
    }
    for (right, out) in pairs.iter().zip(out_rest.chunks_mut(2)) {
        sweep(simd, left, right, out, first);
    }
    if let &[right] = rest {
        sweep(simd, left, &[right], &mut out_rest[2 * pairs.len()..], first);
    }
}

/// Up to `N` rows, cut to `len` so that their bounds need no further checks. The last is repeated if there are fewer.
#[inline(always)]
pub(super) fn padded<'a, T, const N: usize>(rows: &[&'a [T]], len: usize) -> [&'a [T]; N] {
    let mut padded = [&rows[rows.len() - 1][..len]; N];
    for (i, row) in padded.iter_mut().enumerate() {
        *row = &rows.get(i).unwrap_or(row)[..len];
    }
    padded
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
fn sweep<S: Lanes, const N: usize>(
    simd: S,
    left: &[&[S::f32s]],
    right: &[&[S::f32s]; N],
    out: &mut [&mut [f32]],
    first: usize,
) {
    let len = left[0].len();
    let right: [_; N] = padded(right, len);
    for (rows, first) in left.chunks(KERNEL_ROWS).zip((first..).step_by(KERNEL_ROWS)) {
        let panel: [_; KERNEL_ROWS] = padded(rows, len);
        let mut sums = [[simd.splat_f32s(0.0); KERNEL_ROWS]; N];
        for k in 0..len {
            for i in 0..KERNEL_ROWS {
                for j in 0..N {
                    sums[j][i] = simd.mul_add_e_f32s(panel[i][k], right[j][k], sums[j][i]);
                }
            }
        }
        let mut totals = [[0.0; KERNEL_ROWS]; N];
        for j in 0..N {
            totals[j] = simd.totals(sums[j]);
        }
        for (out, totals) in out.iter_mut().zip(totals) {
            store(totals, &mut out[first..][..rows.len()]);
        }
    }
}

/// Fills `out` from the start of `totals`. All of them take one instruction, and no call.
#[inline(always)]
pub(super) fn store(totals: [f32; KERNEL_ROWS], out: &mut [f32]) {
    match out.first_chunk_mut() {
        Some(whole) => *whole = totals,
        None => out.copy_from_slice(&totals[..out.len()]),
    }
}

/// `sums[j] += Σ weights[j][i] * values[i]`, in the order of `i`.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant indices keep the sums in registers")]
pub(super) fn accumulate<S: Lanes>(simd: S, sums: &mut Rows, weights: &[&mut [f32]], values: &[&[S::f32s]]) {
    #[inline(always)]
    fn block<S: Lanes, const N: usize, const WIDE: usize>(
        simd: S,
        (sums, row, column): (&mut Rows, usize, usize),
        weights: &[&mut [f32]],
        values: &[&[S::f32s]],
    ) {
        let mut registers = [[simd.splat_f32s(0.0); WIDE]; N];
        for j in 0..N {
            registers[j].copy_from_slice(&sums.row(row + j)[column..][..WIDE]);
        }
        for (i, value) in values.iter().enumerate() {
            let value = &value[column..][..WIDE];
            for j in 0..N {
                let weight = simd.splat_f32s(weights[row + j][i]);
                for c in 0..WIDE {
                    registers[j][c] = simd.mul_add_e_f32s(weight, value[c], registers[j][c]);
                }
            }
        }
        for j in 0..N {
            sums.row_mut(row + j)[column..][..WIDE].copy_from_slice(&registers[j]);
        }
    }
    let columns = values[0].len();
    let mut row = 0;
    while row < weights.len() {
        let rows = if weights.len() - row >= 3 { 3 } else { 1 };
        let mut column = 0;
        while column < columns {
            let wide = if columns - column >= 4 { 4 } else { 1 };
            let at = (&mut *sums, row, column);
            match (rows, wide) {
                (3, 4) => block::<S, 3, 4>(simd, at, weights, values),
                (3, _) => block::<S, 3, 1>(simd, at, weights, values),
                (_, 4) => block::<S, 1, 4>(simd, at, weights, values),
                _ => block::<S, 1, 1>(simd, at, weights, values),
            }
            column += wide;
        }
        row += rows;
    }
}

/// Unlike `f32::clamp` this cannot panic, so it vectorises. NaN stays NaN.
#[inline(always)]
pub(super) fn clamp(x: f32, min: f32, max: f32) -> f32 {
    let x = if x < min { min } else { x };
    if x > max { max } else { x }
}

/// 1.5 × 2²³. Adding it to a float rounds that to an integer, which then stands in the sum's lowest bits; subtracting
/// it again gives the rounded float.
pub(super) const ROUNDER: f32 = 12_582_912.0;

/// An `exp` that vectorises, unlike `f32::exp`. It is within 2 ulps from -60 to 60, and constant beyond, so that its
/// products are not subnormal.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    let x = clamp(x, -60.0, 60.0);
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    // The first part of ln 2 is short, so its product is exact.
    let rest = x - (shifted - ROUNDER) * (355.0 / 512.0) + (shifted - ROUNDER) * 2.121_944_4e-4;
    let mut series = 1.0 / 5040.0;
    for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
        series = series * rest + 1.0 / factorial;
    }
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

#[cfg(test)]
mod tests {
    #[test]
    fn exp_is_within_two_ulps_and_keeps_nan() {
        for x in (-60_000..60_000).map(|milli| milli as f32 / 1000.0) {
            assert!(super::exp(x).to_bits().abs_diff((f64::from(x).exp() as f32).to_bits()) <= 2, "{x}");
        }
        assert!(super::exp(f32::NAN).is_nan() && super::exp(f32::MIN) < 1e-26);
    }
}
