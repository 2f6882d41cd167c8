// Scalar maths that holds under Metal's fast maths: no infinities, no NaN tests, no reliance on rounding order.

// Stands for minus infinity. Differences of such values are still finite.
const MASKED = -1e30;

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + exp(min(-x, 80.0)));
}

// max(x, 0) + log(1 + t), with t = exp(-|x|). WGSL has no log1p, and 1 + t loses t below x = -17; so this sums
// 2 atanh(s) for s = t / (2 + t). As s is at most 1/3, eight terms reach 1e-9.
fn softplus(x: f32) -> f32 {
    let t = exp(-abs(x));
    let s = t / (2.0 + t);
    var series = 0.0;
#unroll i < 8
    series = fma(series, s * s, 2.0 / f32(15u - 2u * i));
#end
    return max(x, 0.0) + s * series;
}

fn inverse_rms(sum_of_squares: f32, count: u32, eps: f32) -> f32 {
    return inverseSqrt(sum_of_squares / f32(count) + eps);
}

// An integer that sorts as the score does, with -0 equal to 0. The order is total, so that even a NaN cannot make
// a selection write out of bounds.
fn sort_key(score: f32) -> u32 {
    return sort_key_of_bits(bitcast<u32>(score));
}

fn sort_key_of_bits(bits: u32) -> u32 {
    return select(bits | 0x80000000u, ~bits, bits > 0x80000000u);
}

fn bits_of_sort_key(key: u32) -> u32 {
    return select(~key, key & 0x7fffffffu, key >= 0x80000000u);
}
