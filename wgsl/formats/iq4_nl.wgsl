// IQ4_NL, 32 values in 18 bytes: an F16 scale, then 4-bit indices of 16 non-linear levels, where byte j holds values j and j
// + 16.
#include "lib/codebook.wgsl"
#define SLICE_RUNS_iq4_nl 2

fn slice_iq4_nl(row: WeightRow, index: u32, half: u32) -> Run {
    let block = load_small_block(row.data, index, 2u);
    return scaled_run(low_half(block.head), levels(row, fields(block.codes, 4u * half, 4u)));
}

fn decode_iq4_nl(row: WeightRow, run: u32) -> Run {
    return slice_iq4_nl(row, run / 2u, run % 2u);
}
