// MXFP4, 32 values in 17 bytes: an E8M0 scale, then E2M1 codes, where byte j holds values j and j + 16.
fn decode_mxfp4(row: WeightRow, run: u32) -> Run {
    let start = run / 2u * 17u;
    let codes = load_16(row.data, start + 1u, 1u) >> vec4u(run % 2u * 4u);
    let values = mat4x4f(e2m1(codes.x), e2m1(codes.y), e2m1(codes.z), e2m1(codes.w));
    return Run(e8m0(load_1(row.data, start)) * E2M1_FACTOR, values);
}
