// MXFP4, 32 values in 17 bytes: an E8M0 scale, then E2M1 codes, where byte j holds values j and j + 16.
fn decode_mxfp4(row: WeightRow, run: u32) -> Run {
    let start = run / 2u * 17u;
    let codes = load_16(row.data, start + 1u, 1u) >> vec4u(run % 2u * 4u);
    let values = mat4x4f(low_e2m1(codes.x), low_e2m1(codes.y), low_e2m1(codes.z), low_e2m1(codes.w));
    return scaled_run(e8m0(load_1(row.data, start)) * E2M1_FACTOR, values);
}

#if RAW_CODES
#include "lib/half_blocks.wgsl"
#define SLICE_RUNS_mxfp4 1

fn slice_mxfp4(row: WeightRow, slice: u32, run: u32) -> Run {
    let start = slice / 2u * 17u;
    let codes = load_8(row.data, start + 1u + slice % 2u * 8u, 1u);
    let values = mat4x4f(low_e2m1(codes.x), low_e2m1(codes.y), high_e2m1(codes.x), high_e2m1(codes.y));
    return scaled_run(e8m0(load_1(row.data, start)) * E2M1_FACTOR, values);
}

fn slice_vectors_mxfp4(slice: u32, run: u32) -> vec4u {
    return half_block_vectors(slice);
}
#end
