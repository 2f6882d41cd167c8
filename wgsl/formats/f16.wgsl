// F16: two bytes a value.
fn decode_f16(row: WeightRow, run: u32) -> Run {
    var values: mat4x4f;
#unroll i < 2
    let pairs = load_16(row.data, 32u * run + 16u * i, 16u);
    values[2u * i] = vec4f(halves(pairs.x), halves(pairs.y));
    values[2u * i + 1u] = vec4f(halves(pairs.z), halves(pairs.w));
#end
    return scaled_run(1.0, values);
}
