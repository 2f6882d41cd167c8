// IQ1_XXS, 256 values in 42 bytes: an F16 factor; 32 low index bytes; 8 bytes, each with one high bit for each of four
// indices and, above them, a nibble of scale and shift.
#include "lib/iq1_forked.wgsl"

// Its values are F32, so a run takes 16 registers.
#define TWO_PASSES_iq1_xxs 1

fn decode_iq1_xxs(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 42u;
    let part = run % 16u / 2u;
    let byte = load_2(row.data, start + 34u + part / 2u * 2u) >> (part % 2u * 8u);
    return forked_run(row, start, run % 16u, byte, 1u, byte >> 4u);
}
