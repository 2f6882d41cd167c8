// Q4_1, 32 values in 20 bytes: an F16 scale and minimum, then nibbles as in Q4_0.
fn decode_q4_1(row: WeightRow, run: u32) -> Run {
    let start = run / 2u * 20u;
    let factors = halves(load_4(row.data, start, 4u));
    return offset_run(fields(load_16(row.data, start + 4u, 4u), run % 2u * 4u, 4u), factors.x, factors.y);
}
