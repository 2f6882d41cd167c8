//! The multipliers of Engram's n-gram hash. DeepSeek draws them with NumPy's default generator, so this follows that
//! bit for bit: O'Neill's seed sequence and PCG64, and Lemire's bounded integers.

/// A layer's odd multipliers, for a vocabulary of `ids` folded ids. The product of an id and a multiplier fits 63 bits.
pub(super) fn for_layer(layer: usize, ids: u64) -> impl Iterator<Item = u64> {
    let bound = (i64::MAX as u64 / ids / 2).max(1);
    let scaled =
        pcg64(seed_words(10_007 * layer as u32)).map(move |word| u128::from(word) * u128::from(bound));
    let unbiased = scaled.filter(move |&product| product as u64 >= bound.wrapping_neg() % bound);
    unbiased.map(|product| 2 * (product >> 64) as u64 + 1)
}

/// The hash of NumPy's `SeedSequence`, whose constant advances with every call.
fn hasher(mut constant: u32, step: u32) -> impl FnMut(u32) -> u32 {
    move |word| {
        let mixed = word ^ constant;
        constant = constant.wrapping_mul(step);
        fold(mixed.wrapping_mul(constant))
    }
}

fn fold(word: u32) -> u32 {
    word ^ word >> 16
}

fn seed_words(seed: u32) -> [u64; 4] {
    let mut hash = hasher(0x43b0_d7e5, 0x931e_8875);
    let mut pool = [seed, 0, 0, 0].map(&mut hash);
    for from in 0..4 {
        for to in (0..4).filter(|&to| to != from) {
            pool[to] = fold(
                pool[to].wrapping_mul(0xca01_f9dd).wrapping_sub(hash(pool[from]).wrapping_mul(0x4973_f715)),
            );
        }
    }
    let mut hash = hasher(0x8b51_f9dd, 0x58f3_8ded);
    std::array::from_fn(|i| u64::from(hash(pool[2 * i % 4])) | u64::from(hash(pool[(2 * i + 1) % 4])) << 32)
}

fn pcg64([a, b, c, d]: [u64; 4]) -> impl Iterator<Item = u64> {
    let wide = |high: u64, low: u64| u128::from(high) << 64 | u128::from(low);
    let increment = wide(c, d) << 1 | 1;
    let step = move |state: &u128| {
        state.wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645).wrapping_add(increment)
    };
    let states =
        std::iter::successors(Some(increment.wrapping_add(wide(a, b))), move |state| Some(step(state)));
    states.skip(2).map(|state| ((state >> 64) as u64 ^ state as u64).rotate_right((state >> 122) as u32))
}

#[cfg(test)]
mod tests {
    #[test]
    fn multipliers_match_the_published_ggufs() {
        let first_four = |layer| Vec::from_iter(super::for_layer(layer, 99_092).take(4));
        assert_eq!(first_four(1), [76632096046245, 4839876093313, 35959672319349, 73987337458391]);
        assert_eq!(first_four(14), [67716810739261, 51510806800915, 30921347202721, 82619226485591]);
    }
}
