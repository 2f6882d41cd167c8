// Q4_0, 32 values in 18 bytes: an F16 scale, then nibbles with zero point 8, where byte j holds values j and j + 16.
#define SLICE_RUNS_q4_0 2

fn slice_q4_0(row: WeightRow, index: u32, half: u32) -> Run {
    let block = load_small_block(row.data, index, 2u);
    return centred_run(fields(block.codes, 4u * half, 4u), low_half(block.head), 8.0);
}

fn decode_q4_0(row: WeightRow, run: u32) -> Run {
    return slice_q4_0(row, run / 2u, run % 2u);
}
