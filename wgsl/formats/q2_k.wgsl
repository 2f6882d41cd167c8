// Q2_K, 256 values in 84 bytes: a 4-bit scale and minimum for each 16 values; 64 bytes of codes; F16 factors for the scales
// and the minima. Each half of the codes holds 128 values as four 2-bit planes of 32.
fn decode_q2_k(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 84u;
    let within = run % 16u;
    let factors = halves(load_4(row.data, start + 80u, 4u));
    let nibbles = load_1(row.data, start + within);
    let codes = fields(load_16(row.data, start + 16u + within / 8u * 32u + within % 2u * 16u, 4u), within & 6u, 2u);
    return offset_run(codes, factors.x * f32(nibbles & 15u), -factors.y * f32(nibbles >> 4u));
}

// A slice is the four planes of 16 bytes. A plane is masked where it lies, and its scale makes up for that.
#define SLICE_RUNS_q2_k 4
#define SLICE_STRIDE_q2_k 2

fn slice_q2_k(row: WeightRow, slice: u32, plane: u32) -> Run {
    let block = skip_words(row.data, slice / 4u * 21u);
    let factors = halves(load_4(block, 80u, 4u)) * vec2f(RAW_FACTOR, RAW_FACTOR / 16.0);
    // The scales and minima of two neighbouring planes lie two bytes apart, so they too are read as F16 pairs.
    let nibbles = load_4(skip_words(block, (slice & 2u) + plane / 2u), 0u, 4u) >> (slice % 2u * 8u);
    let scales = halves(nibbles & 0x000f000fu);
    let minima = halves(nibbles & 0x00f000f0u);
    let is_odd = plane % 2u == 1u;
    let scale = factors.x * select(scales.x, scales.y, is_odd) * raw_factor_from_bit(2u * plane);
    let codes = raw_codes(load_16(skip_words(block, slice % 4u * 4u), 16u, 4u), 3u << (2u * plane));
    return Run(scale, codes, -factors.y * select(minima.x, minima.y, is_odd));
}
