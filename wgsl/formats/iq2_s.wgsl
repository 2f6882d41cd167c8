// IQ2_S, 256 values in 82 bytes: an F16 factor; 32 low index bytes; 32 bytes of signs; 2 high bits for each index; a
// 4-bit scale for each 16 values.
#include "lib/codebook.wgsl"

fn decode_iq2_s(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 82u;
    let within = run % 16u;
    let high = load_1(row.data, start + 66u + within / 2u) >> (within % 2u * 4u);
    let indices = two_bytes(load_2(row.data, start + 2u + 2u * within)) + 256u * (vec2u(high, high >> 2u) & vec2u(3u));
    let sub_scale = (load_1(row.data, start + 74u + within / 2u) >> (within % 2u * 4u)) & 15u;
    let signs = two_bytes(load_2(row.data, start + 34u + 2u * within));
    return signed_points(two_points(row, indices), signs, low_half(load_2(row.data, start)) * (0.5 + f32(sub_scale)) * 0.25);
}
