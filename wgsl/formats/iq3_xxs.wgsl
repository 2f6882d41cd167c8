// IQ3_XXS, 256 values in 98 bytes: an F16 factor; 64 indices of four values each; for each 32 values, a word of signs
// and scale as in IQ2_XXS.
#include "lib/codebook.wgsl"

fn decode_iq3_xxs(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 98u;
    let within = run % 16u;
    let points = four_bytes(load_4(row.data, start + 2u + 4u * within, 2u));
    let word = load_4(row.data, start + 66u + within / 2u * 4u, 2u);
    let signs = even_signs(vec2u(word, word >> 7u) >> vec2u(within % 2u * 14u));
    return signed_points(row, points, signs, low_half(load_2(row.data, start)) * (0.5 + f32(word >> 28u)) * 0.5);
}
