// Q5_1, 32 values in 24 bytes: an F16 scale and minimum, a word of fifth bits, then nibbles as in Q4_0.
fn decode_q5_1(row: WeightRow, run: u32) -> Run {
    let start = run / 2u * 24u;
    let factors = halves(load_4(row.data, start, 4u));
    let low = fields(load_16(row.data, start + 8u, 4u), run % 2u * 4u, 4u);
    let high = spread(load_2(row.data, start + 4u + run % 2u * 2u));
    return offset_run(low + 16u * high, factors.x, factors.y);
}
