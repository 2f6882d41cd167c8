// DeepSeek's FP8: E4M3 bytes, and apart from them an E8M0 scale for each square tile.
fn decode_fp8(row: WeightRow, run: u32) -> Run {
    let codes = load_16(row.data, 16u * run, 16u);
    let values = mat4x4f(e4m3(codes.x), e4m3(codes.y), e4m3(codes.z), e4m3(codes.w));
    return Run(e8m0(load_low(row.scales, (16u * run) >> row.tile_shift)) * E4M3_FACTOR, values);
}
