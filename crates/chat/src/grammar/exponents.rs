//! Bounded numbers in scientific notation. llguidance allows none, and so would cut `1e-5` to `1`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

/// The greatest exponent, either way.
const MAX_EXPONENT: i32 = 99;

/// For each exponent, the numbers 1 to 10 times that power of ten.
static DECADES: LazyLock<Vec<(i32, [f64; 10])>> = LazyLock::new(|| {
    let number = |digit: usize, exponent: i32| format!("{digit}e{exponent}").parse().expect("it is a number");
    let decade = |exponent| (exponent, std::array::from_fn(|index| number(index + 1, exponent)));
    (-MAX_EXPONENT..=MAX_EXPONENT).map(decade).collect()
});

/// A regex for numbers within a range that have one digit before the point and an exponent. `None` if there are none.
///
/// Next to a bound, a first digit whose fractions could cross it gets no fraction.
pub(super) fn within(range: &RangeInclusive<f64>) -> Option<String> {
    // Exponents, grouped by the number's sign, the first digits that may have any fraction, and the first digits that may
    // have none.
    let mut exponents: BTreeMap<(&str, String, String), Vec<String>> = BTreeMap::new();
    for (sign, factor) in [("", 1.0), ("-", -1.0)] {
        for (exponent, numbers) in DECADES.iter() {
            let admits = |index: usize| range.contains(&(factor * numbers[index]));
            let digits = |is_free: bool| {
                let indices = (0..9).filter(|&index| admits(index) && admits(index + 1) == is_free);
                String::from_iter(indices.map(|index| char::from(b'1' + index as u8)))
            };
            if (0..9).any(admits) {
                let spelled = format!("{}0?{}", if *exponent < 0 { "-" } else { r"\+?" }, exponent.abs());
                exponents.entry((sign, digits(true), digits(false))).or_default().push(spelled);
            }
        }
    }
    let mut forms = Vec::new();
    for ((sign, free, whole), exponents) in exponents {
        for (digits, fraction) in
            [(free, "[0-9]+"), (whole, "0+")].into_iter().filter(|(digits, _)| !digits.is_empty())
        {
            forms.push(format!(r"{sign}[{digits}](?:\.{fraction})?[eE](?:{})", exponents.join("|")));
        }
    }
    (!forms.is_empty()).then(|| format!("/{}/", forms.join("|")))
}
