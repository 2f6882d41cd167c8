// Q4_K, 256 values in 144 bytes: 16 bytes of scales and minima, then four times two 4-bit planes of 32.
#include "lib/k_scales.wgsl"

fn decode_q4_k(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 144u;
    let within = run % 16u;
    let factors = k_scale_and_minimum(load_16(row.data, start, 16u), within / 2u);
    let planes = load_16(row.data, start + 16u + within / 4u * 32u + within % 2u * 16u, 16u);
    return offset_run(fields(planes, within / 2u % 2u * 4u, 4u), factors.x, -factors.y);
}

// A slice is the two planes of 16 bytes. A plane is masked where it lies, and its scale makes up for that.
#define SLICE_RUNS_q4_k 2
#define SLICE_STRIDE_q4_k 2

fn slice_q4_k(row: WeightRow, slice: u32, plane: u32) -> Run {
    let start = slice / 8u * 144u;
    let factors = k_scale_and_minimum_of_pair(load_16(row.data, start, 16u), slice % 8u / 2u, plane);
    let planes = load_16(row.data, start + 16u + slice % 8u * 16u, 16u);
    return Run(factors.x * raw_factor_from_bit(4u * plane), raw_codes(planes, 15u << (4u * plane)), -factors.y);
}
