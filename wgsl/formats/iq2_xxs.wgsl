// IQ2_XXS, 256 values in 66 bytes: an F16 factor; for each 32 values, four codebook indices, and a word of four sets of 7
// sign bits with a 4-bit scale above them.
#include "lib/codebook.wgsl"
#define SLICE_RUNS_iq2_xxs 2

fn slice_iq2_xxs(row: WeightRow, slice: u32, half: u32) -> Run {
    let start = slice / 8u * 66u;
    let group = load_8(skip_words(row.data, slice % 8u * 2u), start + 2u, 2u);
    let points = two_points(row, two_bytes(group.x >> (16u * half)));
    let signs = even_signs(vec2u(group.y) >> (14u * half + vec2u(0u, 7u)));
    return signed_points(points, signs, low_half(load_2(row.data, start)) * (0.5 + f32(group.y >> 28u)) * 0.25);
}

fn decode_iq2_xxs(row: WeightRow, run: u32) -> Run {
    return slice_iq2_xxs(row, run / 2u, run % 2u);
}
