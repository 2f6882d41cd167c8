// MXFP4, 32 values in 17 bytes: an E8M0 scale, then E2M1 codes, where byte j holds values j and j + 16.
#define SLICE_RUNS_mxfp4 2

fn slice_mxfp4(row: WeightRow, index: u32, half: u32) -> Run {
    let block = load_small_block(row.data, index, 1u);
    let codes = block.codes << vec4u(4u - 4u * half);
    let values = mat4x4f(high_e2m1(codes.x), high_e2m1(codes.y), high_e2m1(codes.z), high_e2m1(codes.w));
    return scaled_run(e8m0(block.head) * E2M1_FACTOR, values);
}

fn decode_mxfp4(row: WeightRow, run: u32) -> Run {
    return slice_mxfp4(row, run / 2u, run % 2u);
}
