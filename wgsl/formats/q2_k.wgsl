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

#if RAW_CODES
// A slice is the four planes of 16 bytes. A plane is masked where it lies, and its scale makes up for that.
#define SLICE_RUNS_q2_k 4

fn slice_q2_k(row: WeightRow, slice: u32, plane: u32) -> Run {
    let start = slice / 4u * 84u;
    let factors = halves(load_4(row.data, start + 80u, 4u)) * RAW_FACTOR;
    let scale_words = load_8(row.data, start + slice % 4u / 2u * 8u, 4u);
    let nibbles = select(scale_words.x, scale_words.y, plane >= 2u) >> (slice % 2u * 8u);
    let scales = halves(nibbles & 0x000f000fu);
    let minima = halves(nibbles & 0x00f000f0u);
    let is_odd = plane % 2u == 1u;
    let scale = factors.x * select(scales.x, scales.y, is_odd) * raw_factor_from_bit(2u * plane);
    let offset = factors.y * -0.0625 * select(minima.x, minima.y, is_odd);
    return Run(scale, raw_codes(load_16(row.data, start + 16u + slice % 4u * 16u, 4u), 3u << (2u * plane)), offset);
}

fn slice_vectors_q2_k(slice: u32, plane: u32) -> vec4u {
    return run_vectors(slice / 2u * 8u + slice % 2u + 2u * plane);
}
#end
