// IQ1_XXXS, 256 values in 38 bytes: an F16 factor; 32 index bytes, with no high bits; 8 nibbles of scale and shift.
#include "lib/iq1_forked.wgsl"

// Its values are F32, so a run takes 16 registers.
#define TWO_PASSES_iq1_xxxs 1

fn decode_iq1_xxxs(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 38u;
    let part = run % 16u / 2u;
    let nibble = load_2(row.data, start + 34u + part / 4u * 2u) >> (part % 4u * 4u);
    return forked_run(row, start, run % 16u, 0u, 0u, nibble);
}
