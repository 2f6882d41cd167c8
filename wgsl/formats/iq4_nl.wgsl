// IQ4_NL, 32 values in 18 bytes: an F16 scale, then 4-bit indices of 16 non-linear levels, where byte j holds values j and j
// + 16.
#include "lib/codebook.wgsl"

fn decode_iq4_nl(row: WeightRow, run: u32) -> Run {
    let start = run / 2u * 18u;
    let codes = fields(load_16(row.data, start + 2u, 2u), run % 2u * 4u, 4u);
    return scaled_run(low_half(load_2(row.data, start)), levels(row, codes));
}
