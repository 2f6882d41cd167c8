// Q3_K, 256 values in 110 bytes: eight planes of the codes' third bits; their low bits as in Q2_K; a 6-bit scale for each 16
// values, as eight bytes of nibbles and four of bit pairs; an F16 factor. The zero point is 4 for codes and 32 for scales.
fn decode_q3_k(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 110u;
    let within = run % 16u;
    let low = fields(load_16(row.data, start + 32u + within / 8u * 32u + within % 2u * 16u, 2u), within & 6u, 2u);
    let high = fields(load_16(row.data, start + within % 2u * 16u, 2u), within / 2u, 1u);
    let nibble = (load_1(row.data, start + 96u + within % 8u) >> (within / 8u * 4u)) & 15u;
    let pair = (load_1(row.data, start + 104u + within % 4u) >> (within / 4u * 2u)) & 3u;
    let scale = low_half(load_2(row.data, start + 108u)) * (f32(nibble + 16u * pair) - 32.0);
    return centred_run(low + 4u * high, scale, 4.0);
}
