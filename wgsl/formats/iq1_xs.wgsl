// IQ1_XS, 256 values in 46 bytes: an F16 factor; 32 low index bytes; 8 bytes of high bits, two for each index; 8 nibbles of
// scale and shift.
#include "lib/iq1_forked.wgsl"

// Its values are F32, so a run takes 16 registers.
#define TWO_PASSES_iq1_xs 1

fn decode_iq1_xs(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 46u;
    let part = run % 16u / 2u;
    let highs = load_2(row.data, start + 34u + part / 2u * 2u) >> (part % 2u * 8u);
    let nibble = load_2(row.data, start + 42u + part / 4u * 2u) >> (part % 4u * 4u);
    return forked_run(row, start, run % 16u, highs, 2u, nibble);
}
