// BF16: the upper two bytes of an F32.

// Its values are F32, so a run takes 16 registers.
#define TWO_PASSES_bf16 1

fn decode_bf16(row: WeightRow, run: u32) -> Run {
    var values: mat4x4f;
#unroll i < 2
    let pairs = load_16(row.data, 32u * run + 16u * i, 16u);
    let even = bitcast<vec4f>(pairs << vec4u(16u));
    let odd = bitcast<vec4f>(pairs & vec4u(0xffff0000u));
    values[2u * i] = vec4f(even.x, odd.x, even.y, odd.y);
    values[2u * i + 1u] = vec4f(even.z, odd.z, even.w, odd.w);
#end
    return scaled_run(1.0, values);
}
