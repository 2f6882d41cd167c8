//! Numerical comparison of one row of results with the reference implementation's.

/// How far a row may be from the reference implementation's.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Tolerance {
    /// The same bits: for ids and copies.
    Exact,
    /// An error of this fraction of the row's largest magnitude: for sums, whose error does not shrink with the result.
    OfRow(f32),
    /// A relative error of this fraction in each value.
    OfValue(f32),
    /// The error of `OfRow` plus one ulp of F16, since drivers round to F16 in either direction.
    Half(f32),
    /// For quantized caches: equal values, except that one in a row may have been rounded to the neighbouring code.
    Codes,
}

impl Tolerance {
    /// The looser tolerance that a variant must meet to be used at all. Logits count as wrong from 1e-3 on.
    pub fn gross(self) -> Self {
        let gross = |share: f32| (2.0 * share).max(1e-3);
        match self {
            Self::OfRow(share) => Self::OfRow(gross(share)),
            Self::OfValue(share) => Self::OfValue(gross(share)),
            Self::Half(share) => Self::Half(gross(share)),
            Self::Exact | Self::Codes => self,
        }
    }
}

/// The largest difference as a fraction of the largest expected magnitude. Columns that the reference leaves NaN do not count.
pub(crate) fn relative_error(expected: &[f32], found: &[f32]) -> f32 {
    let differences = expected.iter().zip(found).map(|(a, b)| a - b);
    max_magnitude(differences) / max_magnitude(expected.iter().copied()).max(f32::MIN_POSITIVE)
}

/// Ignores NaN.
fn max_magnitude(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(0.0, |largest, value| largest.max(value.abs()))
}

/// The relative error that covers F32 sums of up to 20,000 terms in any order, and the few ulps that drivers allow `exp` and
/// division.
pub(crate) const SUMS: f32 = 2e-5;

/// The column that is furthest outside its tolerance, if any is.
///
/// The reference leaves NaN where it writes nothing. If `guarded`, so must the backend.
pub(crate) fn worst_column(
    expected: &[f32],
    found: &[f32],
    tolerance: Tolerance,
    guarded: bool,
) -> Option<usize> {
    let largest = max_magnitude(expected.iter().copied());
    let differing = expected.iter().zip(found).filter(|(a, b)| a != b).count();
    let excess = |(&expected, &found): (&f32, &f32)| {
        let allowed = match tolerance {
            _ if expected.is_nan() => return if guarded && !found.is_nan() { f32::INFINITY } else { 0.0 },
            _ if expected.to_bits() == found.to_bits() => return 0.0,
            Tolerance::Exact => return f32::INFINITY,
            Tolerance::Codes => {
                if differing == 1 {
                    largest / 3.0
                } else {
                    0.0
                }
            }
            Tolerance::OfRow(share) => share * largest,
            Tolerance::OfValue(share) => share * expected.abs(),
            Tolerance::Half(share) => share * largest + expected.abs() / 1024.0,
        };
        if found.is_finite() { (expected - found).abs() - allowed } else { f32::INFINITY }
    };
    let excesses = expected.iter().zip(found).map(excess).enumerate();
    excesses.filter(|(_, excess)| *excess > 0.0).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(column, _)| column)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_missing_and_stray_values_are_found() {
        let worst_column =
            |found: [f32; 3], tolerance| worst_column(&[100.0, 1.0, f32::NAN], &found, tolerance, true);
        assert_eq!(worst_column([100.0, 1.05, f32::NAN], Tolerance::OfRow(1e-3)), None);
        assert_eq!(worst_column([100.0, 1.05, f32::NAN], Tolerance::OfValue(1e-3)), Some(1));
        assert_eq!(worst_column([100.00001, 1.0, f32::NAN], Tolerance::Exact), Some(0));
        assert_eq!(worst_column([f32::NAN, 1.0, f32::NAN], Tolerance::OfRow(1e-3)), Some(0));
        assert_eq!(worst_column([100.0, 1.0, 0.0], Tolerance::OfRow(1e-3)), Some(2));
    }
}
