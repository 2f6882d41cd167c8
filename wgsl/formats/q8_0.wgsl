// Q8_0, 32 values in 34 bytes: an F16 scale, then signed bytes.
fn decode_q8_0(row: WeightRow, run: u32) -> Run {
    let start = run / 2u * 34u;
    let codes = load_16(row.data, start + 2u + run % 2u * 16u, 2u);
    return signed_run(codes, low_half(load_2(row.data, start)));
}
