// Q4_0, 32 values in 18 bytes: an F16 scale, then nibbles with zero point 8, where byte j holds values j and j + 16.
fn decode_q4_0(row: WeightRow, run: u32) -> Run {
    let start = run / 2u * 18u;
    let codes = fields(load_16(row.data, start + 2u, 2u), run % 2u * 4u, 4u);
    return centred_run(codes, low_half(load_2(row.data, start)), 8.0);
}
