// Q4_0, 32 values in 18 bytes: an F16 scale, then nibbles with zero point 8, where byte j holds values j and j + 16.
fn decode_q4_0(row: WeightRow, run: u32) -> Run {
    let start = run / 2u * 18u;
    let codes = fields(load_16(row.data, start + 2u, 2u), run % 2u * 4u, 4u);
    return centred_run(codes, low_half(load_2(row.data, start)), 8.0);
}

#if RAW_CODES
#include "lib/half_blocks.wgsl"
#define SLICE_RUNS_q4_0 1

fn slice_q4_0(row: WeightRow, slice: u32, run: u32) -> Run {
    let start = slice / 2u * 18u;
    let codes = load_8(row.data, start + 2u + slice % 2u * 8u, 2u);
    let scale = low_half(load_2(row.data, start));
    return Run(scale * RAW_FACTOR, raw_codes(vec4u(codes, codes >> vec2u(4u)), 15u), -8.0 * scale);
}

fn slice_vectors_q4_0(slice: u32, run: u32) -> vec4u {
    return half_block_vectors(slice);
}
#end
