// What IQ1_XS, IQ1_XXS and IQ1_XXXS share: an F16 factor and 32 low index bytes. Each 32 values also have the high bits of
// their four indices, and a nibble of a 3-bit scale and the shift.
#include "lib/codebook.wgsl"

// Decodes run `within` of the quant block at byte `start`. `highs` has `bits` high bits for each of the four indices.
fn forked_run(row: WeightRow, start: u32, within: u32, highs: u32, bits: u32, nibble: u32) -> Run {
    let high = (vec2u(highs) >> (bits * (vec2u(0u, 1u) + within % 2u * 2u))) & vec2u((1u << bits) - 1u);
    let scale = low_half(load_2(row.data, start)) * f32(2u * (nibble & 7u) + 1u);
    return scaled_run(scale, ternary_points(row, load_2(row.data, start + 2u + 2u * within), high | vec2u(nibble & 8u)));
}
