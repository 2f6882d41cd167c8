// Q8_0, 32 values in 34 bytes: an F16 scale, then signed bytes.
fn decode_q8_0(row: WeightRow, run: u32) -> Run {
    let start = run / 2u * 34u;
    return signed_run(load_16(row.data, start + 2u + run % 2u * 16u, 2u), low_half(load_2(row.data, start)));
}

// Two blocks fill 17 words. A slice is one half of each, so that all threads find their bytes at the same place in a word.
#define SLICE_RUNS_q8_0 2
#define SLICE_STRIDE_q8_0 2

fn slice_q8_0(row: WeightRow, slice: u32, block: u32) -> Run {
    let pair = skip_words(row.data, slice / 2u * 17u);
    let codes = load_16(skip_words(pair, slice % 2u * 4u), 34u * block + 2u, 2u);
    return signed_run(codes, low_half(load_2(pair, 34u * block)));
}
