// F16: two bytes a value.
fn decode_f16(row: WeightRow, run: u32) -> Run {
    var values: mat4x4f;
#unroll i < 2
    let pairs = load_16(row.data, 32u * run + 16u * i, 16u);
    values[2u * i] = vec4f(unpack2x16float(pairs.x), unpack2x16float(pairs.y));
    values[2u * i + 1u] = vec4f(unpack2x16float(pairs.z), unpack2x16float(pairs.w));
#end
    return Run(1.0, values);
}
