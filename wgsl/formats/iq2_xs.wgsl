// IQ2_XS, 256 values in 74 bytes: an F16 factor; for each 8 values, a 9-bit codebook index with 7 sign bits above it; a
// 4-bit scale for each 16 values.
#include "lib/codebook.wgsl"

fn decode_iq2_xs(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 74u;
    let within = run % 16u;
    let word = load_4(row.data, start + 2u + 4u * within, 2u);
    let codes = vec2u(word, word >> 16u);
    let sub_scale = (load_1(row.data, start + 66u + within / 2u) >> (within % 2u * 4u)) & 15u;
    let scale = low_half(load_2(row.data, start)) * (0.5 + f32(sub_scale)) * 0.25;
    return signed_points(two_points(row, codes & vec2u(511u)), even_signs(codes >> vec2u(9u)), scale);
}
