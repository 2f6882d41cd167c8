// MLX's affine quantization: a bit stream of codes of `bits` each, lowest first. Separate planes hold a scale and a bias for
// each group.
#include "lib/scales.wgsl"

// Gate and up need registers for the layouts of two planes of scales.
#define TWO_PASSES_affine GATED

fn decode_affine(row: WeightRow, run: u32, bits: u32, kind: u32) -> Run {
    let at = 2u * bits * run;
    let align = 1u << firstTrailingBit(2u * bits);
    var words: vec4u;
    if bits <= 4u {
        words = vec4u(load_8(row.data, at, align), 0u, 0u);
    } else {
        words = load_16(row.data, at, align);
    }
    let scale = load_scale(row.scales, row, run, kind);
    let bias = load_scale(row.biases, row, run, kind);
    let mask = (1u << bits) - 1u;
    var values: mat4x4f;
#if RAW_CODES
    // Where codes fill a word evenly, one mask takes a code from each of its halves. The compiler merges the two uses.
    if 32u % bits == 0u {
#unroll i < 16
        let pair = halves((words[i * bits / 32u] >> (i * bits % 16u)) & (mask * 0x00010001u));
        values[i / 4u][i % 4u] = select(pair.x, pair.y, i * bits % 32u >= 16u);
#end
        return Run(scale * RAW_FACTOR, values, bias);
    }
#end
#unroll i < 4
    let first = 4u * i * bits;
    let four = funnel(words[first / 32u], words[min(first / 32u + 1u, 3u)], first % 32u);
#if RAW_CODES
    // The third and fourth codes move to the word's upper half.
    let pairs = (four & ((1u << (2u * bits)) - 1u)) | ((four >> (2u * bits)) << 16u);
    values[i] = interleave(pairs & (mask * 0x00010001u), (pairs >> bits) & (mask * 0x00010001u));
#else
    values[i] = fma(vec4f((vec4u(four) >> (bits * vec4u(0u, 1u, 2u, 3u))) & vec4u(mask)), vec4f(scale), vec4f(bias));
#end
#end
#if RAW_CODES
    return Run(scale * RAW_FACTOR, values, bias);
#else
    return scaled_run(1.0, values);
#end
}
