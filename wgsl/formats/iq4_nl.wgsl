// IQ4_NL, 32 values in 18 bytes: an F16 scale, then 4-bit indices of 16 non-linear levels, where byte j holds values j and j
// + 16.
#include "lib/codebook.wgsl"

// Its values are F32, so a run takes 16 registers.
#define TWO_PASSES_iq4_nl 1

fn decode_iq4_nl(row: WeightRow, run: u32) -> Run {
    let block = load_small_block(row.data, run / 2u, 2u);
    return scaled_run(low_half(block.head), levels(row, fields(block.codes, run % 2u * 4u, 4u)));
}
