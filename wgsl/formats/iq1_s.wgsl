// IQ1_S, 256 values in 50 bytes: an F16 factor; 32 low index bytes; for each 32 values, 16 bits: four times 3 high
// index bits, a 3-bit scale and the shift.
#include "lib/codebook.wgsl"

// Its values are F32, so a run takes 16 registers.
#define TWO_PASSES_iq1_s 1

fn decode_iq1_s(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 50u;
    let within = run % 16u;
    let word = load_2(row.data, start + 34u + within / 2u * 2u);
    let high = ((vec2u(word, word >> 3u) >> vec2u(within % 2u * 6u)) & vec2u(7u)) | vec2u((word >> 15u) << 3u);
    let scale = low_half(load_2(row.data, start)) * f32(2u * ((word >> 12u) & 7u) + 1u);
    return scaled_run(scale, ternary_points(row, load_2(row.data, start + 2u + 2u * within), high));
}
