// Q5_0, 32 values in 22 bytes: an F16 scale, a word of fifth bits, then nibbles as in Q4_0. The zero point is 16.
fn decode_q5_0(row: WeightRow, run: u32) -> Run {
    let start = run / 2u * 22u;
    let low = fields(load_16(row.data, start + 6u, 2u), run % 2u * 4u, 4u);
    let high = spread(load_2(row.data, start + 2u + run % 2u * 2u));
    return centred_run(low + 16u * high, low_half(load_2(row.data, start)), 16.0);
}
