// F32: four bytes a value.

// Its values are F32, so a run takes 16 registers.
#define TWO_PASSES_f32 1

fn decode_f32(row: WeightRow, run: u32) -> Run {
    var values: mat4x4f;
#unroll i < 4
    values[i] = bitcast<vec4f>(load_16(row.data, 64u * run + 16u * i, 16u));
#end
    return scaled_run(1.0, values);
}
