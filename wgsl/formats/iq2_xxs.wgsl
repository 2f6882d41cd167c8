// IQ2_XXS, 256 values in 66 bytes: an F16 factor; for each 32 values, four codebook indices, and a word of four sets of 7
// sign bits with a 4-bit scale above them.
#include "lib/codebook.wgsl"

fn decode_iq2_xxs(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 66u;
    let group = start + 2u + run % 16u / 2u * 8u;
    let points = two_points(two_bytes(load_2(row.data, group + run % 2u * 2u)));
    let word = load_4(row.data, group + 4u, 2u);
    let signs = even_signs(vec2u(word, word >> 7u) >> vec2u(run % 2u * 14u));
    return Run(low_half(load_2(row.data, start)) * (0.5 + f32(word >> 28u)) * 0.25, signed_points(row, points, signs));
}
