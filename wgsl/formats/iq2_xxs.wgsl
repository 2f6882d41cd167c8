// IQ2_XXS, 256 values in 66 bytes: an F16 scale, then eight groups of 32 values. A group is four indices into a
// codebook of eight magnitudes each, and a word of four 7-bit sign sets under a 4-bit scale.
fn decode_iq2_xxs(row: WeightRow, run: u32) -> Run {
    let start = run / 16u * 66u;
    let group = start + 2u + run % 16u / 2u * 8u;
    let indices = load_low(row.data, group + run % 2u * 2u);
    let word = (load_low(row.data, group + 4u) & 0xffffu) | (load_low(row.data, group + 6u) << 16u);
    var values: mat4x4f;
#unroll i < 2
    let point = row.codebook + 2u * ((indices >> (8u * i)) & 0xffu);
    let seven = (word >> (run % 2u * 14u + 7u * i)) & 0x7fu;
    // The eighth sign makes the number of minuses even.
    let signs = seven | (countOneBits(seven) << 7u);
#unroll j < 2
    let magnitudes = unsigned_bytes(table.codebooks[point + j]);
    let negative = (vec4u(signs >> (4u * j)) & vec4u(1u, 2u, 4u, 8u)) != vec4u();
    values[2u * i + j] = select(magnitudes, -magnitudes, negative);
#end
#end
    return Run(low_half(load_low(row.data, start)) * (0.5 + f32(word >> 28u)) * 0.25, values);
}
