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
