// IQ2_XXS, 256 values in 66 bytes: an F16 factor; for each 32 values, four codebook indices, and a word of four sets of 7
// sign bits with a 4-bit scale above them.
#include "lib/codebook.wgsl"

fn decode_iq2_xxs(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 66u;
    let group = load_8(row.data, start + 2u + run % 16u / 2u * 8u, 2u);
    let points = two_points(two_bytes(group.x >> (run % 2u * 16u)));
    let signs = even_signs(vec2u(group.y) >> (run % 2u * 14u + vec2u(0u, 7u)));
    return signed_points(row, points, signs, low_half(load_2(row.data, start)) * (0.5 + f32(group.y >> 28u)) * 0.25);
}
