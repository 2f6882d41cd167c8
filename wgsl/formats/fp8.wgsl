// FP8 and MXFP8: E4M3 bytes. A separate plane holds a scale for each tile of the matrix.
#include "lib/scales.wgsl"

// Gate and up need registers for the layouts of two planes of scales.
#define TWO_PASSES_fp8 GATED

fn decode_fp8(row: WeightRow, run: u32, kind: u32) -> Run {
    let codes = load_16(row.data, 16u * run, 16u);
    let values = mat4x4f(e4m3(codes.x), e4m3(codes.y), e4m3(codes.z), e4m3(codes.w));
    return scaled_run(load_scale(row.scales, row, run, kind) * E4M3_FACTOR, values);
}
