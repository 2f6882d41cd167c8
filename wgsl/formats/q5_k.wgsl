// Q5_K, 256 values in 176 bytes: as Q4_K, with eight planes of fifth bits before the codes.
#include "lib/k_scales.wgsl"

fn decode_q5_k(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 176u;
    let within = run % 16u;
    let factors = k_scale_and_minimum(load_16(row.data, start, 16u), within / 2u);
    let planes = load_16(row.data, start + 48u + within / 4u * 32u + within % 2u * 16u, 16u);
    let high = fields(load_16(row.data, start + 16u + within % 2u * 16u, 16u), within / 2u, 1u);
    return offset_run(fields(planes, within / 2u % 2u * 4u, 4u) + 16u * high, factors.x, -factors.y);
}

// A slice is the two planes of 16 bytes, with their fifth bits.
#define SLICE_RUNS_q5_k 2
#define SLICE_STRIDE_q5_k 2

fn slice_q5_k(row: WeightRow, slice: u32, plane: u32) -> Run {
    let start = slice / 8u * 176u;
    let pair = slice % 8u / 2u;
    let factors = k_scale_and_minimum_of_pair(load_16(row.data, start, 16u), pair, plane);
    let planes = load_16(row.data, start + 48u + slice % 8u * 16u, 16u);
    let high = fields(load_16(row.data, start + 16u + slice % 2u * 16u, 16u), 2u * pair + plane, 1u);
    return offset_run(fields(planes, 4u * plane, 4u) + 16u * high, factors.x, -factors.y);
}
