// IQ1_M, 256 values in 56 bytes: the low bytes of 32 codebook indices; for each index a nibble of its high bits and its
// shift; four times 16 bits, each with four 3-bit scales and, above them, a nibble of the F16 factor.
#include "lib/codebook.wgsl"

// Its values are F32, so a run takes 16 registers.
#define TWO_PASSES_iq1_m 1

fn decode_iq1_m(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 56u;
    let within = run % 16u;
    let words = vec2u(load_4(row.data, start + 48u, 4u), load_4(row.data, start + 52u, 4u));
    let bytes = ((words >> vec2u(12u)) & vec2u(0x0fu)) | ((words >> vec2u(24u)) & vec2u(0xf0u));
    let sub_scale = (select(words.x, words.y, within >= 8u) >> ((within & 4u) * 4u + within % 4u * 3u)) & 7u;
    let high = load_1(row.data, start + 32u + within);
    let values = ternary_points(row, load_2(row.data, start + 2u * within), vec2u(high, high >> 4u));
    return scaled_run(low_half(bytes.x | (bytes.y << 8u)) * f32(2u * sub_scale + 1u), values);
}
