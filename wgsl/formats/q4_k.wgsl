// Q4_K, 256 values in 144 bytes: 16 bytes of scales and minima, then four times two 4-bit planes of 32.
#include "lib/k_scales.wgsl"

fn decode_q4_k(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 144u;
    let within = run % 16u;
    let factors = k_scale_and_minimum(load_16(row.data, start, 16u), within / 2u);
    let planes = load_16(row.data, start + 16u + within / 4u * 32u + within % 2u * 16u, 16u);
    return offset_run(fields(planes, within / 2u % 2u * 4u, 4u), factors.x, -factors.y);
}
