// IQ3_XXS, 256 values in 98 bytes: an F16 factor; 64 indices of four values each; for each 32 values, a word of signs
// and scale as in IQ2_XXS.
#include "lib/codebook.wgsl"
#default SHORT_POINTS 1
#define SLICE_RUNS_iq3_xxs 2

fn slice_iq3_xxs(row: WeightRow, slice: u32, half: u32) -> Run {
    let start = slice / 8u * 98u;
    let indices = four_bytes(load_4(skip_words(row.data, slice % 8u * 2u + half), start + 2u, 2u));
    let word = load_4(skip_words(row.data, slice % 8u + 16u), start + 2u, 2u);
    let signs = even_signs(vec2u(word) >> (14u * half + vec2u(0u, 7u)));
    return signed_points(four_points(row, indices), signs, low_half(load_2(row.data, start)) * (0.5 + f32(word >> 28u)) * 0.5);
}

fn decode_iq3_xxs(row: WeightRow, run: u32) -> Run {
    return slice_iq3_xxs(row, run / 2u, run % 2u);
}
