// MLX's affine quantization: a bit stream of codes of `bits` each, lowest first. Separate planes hold a scale and a bias for
// each group.
#include "lib/scales.wgsl"

fn decode_affine(row: WeightRow, run: u32, bits: u32, kind: u32) -> Run {
    let at = 2u * bits * run;
    let align = 1u << firstTrailingBit(2u * bits);
    var words: vec4u;
    if bits <= 4u {
        words = vec4u(load_4(row.data, at, align), load_4(row.data, at + 4u, align), 0u, 0u);
    } else {
        words = load_16(row.data, at, align);
    }
    let scale = vec4f(load_scale(row.scales, row, run, kind));
    let bias = vec4f(load_scale(row.biases, row, run, kind));
    var values: mat4x4f;
#unroll i < 4
    let first = 4u * i * bits;
    let four = funnel(words[first / 32u], words[min(first / 32u + 1u, 3u)], first % 32u);
    values[i] = fma(vec4f((vec4u(four) >> (bits * vec4u(0u, 1u, 2u, 3u))) & vec4u((1u << bits) - 1u)), scale, bias);
#end
    return scaled_run(1.0, values);
}
