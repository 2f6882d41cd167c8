// IQ3_S, 256 values in 110 bytes: an F16 factor; 64 low index bytes; a high bit for each; 32 bytes of signs; a 4-bit
// scale for each 32 values.
#include "lib/codebook.wgsl"
#default SHORT_POINTS 1

fn decode_iq3_s(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 110u;
    let within = run % 16u;
    let high = vec4u(load_1(row.data, start + 66u + within / 2u)) >> (within % 2u * 4u + vec4u(0u, 1u, 2u, 3u));
    let indices = four_bytes(load_4(row.data, start + 2u + 4u * within, 2u)) + 256u * (high & vec4u(1u));
    let sub_scale = (load_1(row.data, start + 106u + within / 4u) >> (within / 2u % 2u * 4u)) & 15u;
    let signs = two_bytes(load_2(row.data, start + 74u + 2u * within));
    return signed_points(four_points(row, indices), signs, low_half(load_2(row.data, start)) * f32(1u + 2u * sub_scale));
}
