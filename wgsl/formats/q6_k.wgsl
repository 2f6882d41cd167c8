// Q6_K, 256 values in 210 bytes: the codes' low bits, as twice two 4-bit planes of 64; their high bits, as twice four 2-bit
// planes of 32; a signed byte of scale for each 16 values; an F16 factor. The zero point is 32.
fn decode_q6_k(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 210u;
    let within = run % 16u;
    let low = fields(load_16(row.data, start + within / 8u * 64u + within % 4u * 16u, 2u), within & 4u, 4u);
    let high = fields(load_16(row.data, start + 128u + within / 8u * 32u + within % 2u * 16u, 2u), within & 6u, 2u);
    let scale = low_half(load_2(row.data, start + 208u)) * signed_bytes(load_1(row.data, start + 192u + within)).x;
    return centred_run(low + 16u * high, scale, 32.0);
}
