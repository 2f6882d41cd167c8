// FP4: pairs of E2M1 codes, the even column in the low nibble. A separate plane holds an E8M0 scale for each 32 values.
fn decode_fp4(row: WeightRow, run: u32) -> Run {
    var values: mat4x4f;
#unroll i < 2
    let pairs = load_4(row.data, 8u * run + 4u * i, 4u);
    let even = high_e2m1(pairs << 4u);
    let odd = high_e2m1(pairs);
    values[2u * i] = vec4f(even.x, odd.x, even.y, odd.y);
    values[2u * i + 1u] = vec4f(even.z, odd.z, even.w, odd.w);
#end
    return scaled_run(e8m0(load_1(row.scales, run / 2u)) * E2M1_FACTOR, values);
}
