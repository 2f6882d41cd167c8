// IQ4_XS, 256 values in 136 bytes: an F16 factor; for each 32 values a 6-bit scale with zero point 32, the high two bits of
// all before the low nibbles; then 4-bit indices as in IQ4_NL.
#include "lib/codebook.wgsl"

// Its values are F32, so a run takes 16 registers.
#define TWO_PASSES_iq4_xs 1

fn decode_iq4_xs(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 136u;
    let group = run % 16u / 2u;
    let head = load_4(row.data, start, 4u);
    let sub_scale = ((load_4(row.data, start + 4u, 4u) >> (4u * group)) & 15u) + 16u * ((head >> (16u + 2u * group)) & 3u);
    let codes = fields(load_16(row.data, start + 8u + 16u * group, 4u), run % 2u * 4u, 4u);
    return scaled_run(low_half(head) * (f32(sub_scale) - 32.0), levels(row, codes));
}
