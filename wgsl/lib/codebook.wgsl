// What the IQ formats share. A codebook (llama.cpp's grid) is a list of points, stored as words of four signed bytes.

// `scale` times sixteen magnitudes from four words of the codebook. Each of `signs` is below 1,024, and its low byte is for
// eight of them: a bit that is set makes its value negative.
fn signed_points(words: vec4u, signs: vec2u, scale: f32) -> Run {
    var values: mat4x4f;
#if RAW_CODES
    // With the signs of values j and j + 2 sixteen bits apart, one shift brings both to the sign bits of an F16 pair.
    let pairs = signs | (signs << vec2u(14u));
#unroll i < 4
    let even = (words[i] & 0x00ff00ffu) | ((pairs[i / 2u] << (15u - i % 2u * 4u)) & 0x80008000u);
    let odd = ((words[i] >> 8u) & 0x00ff00ffu) | ((pairs[i / 2u] << (14u - i % 2u * 4u)) & 0x80008000u);
    values[i] = interleave(even, odd);
#end
    return scaled_run(scale * RAW_FACTOR, values);
#else
#unroll i < 4
    let magnitudes = unsigned_bytes(words[i]);
    let negative = (vec4u(signs[i / 2u] >> (i % 2u * 4u)) & vec4u(1u, 2u, 4u, 8u)) != vec4u();
    values[i] = select(magnitudes, -magnitudes, negative);
#end
    return scaled_run(scale, values);
#end
}

// Two points of eight values each.
fn two_points(row: WeightRow, indices: vec2u) -> vec4u {
    return vec4u(codebook_pair(row, indices.x), codebook_pair(row, indices.y));
}

// Four points of four values each.
fn four_points(row: WeightRow, indices: vec4u) -> vec4u {
    var words: vec4u;
#unroll i < 4
    words[i] = codebook_word(row, indices[i]);
#end
    return words;
}

fn two_bytes(word: u32) -> vec2u {
    return vec2u(word, word >> 8u) & vec2u(0xffu);
}

fn four_bytes(word: u32) -> vec4u {
    return (vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu);
}

// Two sets of seven signs, each with an eighth that makes the number of minuses even. The rest of that count lies above it.
fn even_signs(sets: vec2u) -> vec2u {
    let seven = sets & vec2u(0x7fu);
    return seven | (countOneBits(seven) << vec2u(7u));
}

// Two points of IQ1. Bits 0 to 2 of `high` are the top bits of a point's index. Bit 3 shifts its values down by an eighth in
// place of up.
fn ternary_points(row: WeightRow, low: u32, high: vec2u) -> mat4x4f {
    let words = two_points(row, two_bytes(low) | ((high & vec2u(7u)) << vec2u(8u)));
    let shifts = select(vec2f(0.125), vec2f(-0.125), (high & vec2u(8u)) != vec2u());
    var values: mat4x4f;
#unroll i < 4
    values[i] = signed_bytes(words[i]) + shifts[i / 2u];
#end
    return values;
}

// One of IQ4's sixteen levels for each byte. They are picked from registers, so no load depends on a code.
fn levels(row: WeightRow, codes: vec4u) -> mat4x4f {
#repeat w < 4
    let word${w} = vec4u(codebook_word(row, ${w}u));
#end
    var values: mat4x4f;
#unroll i < 4
    let code = four_bytes(codes[i]);
    let odd = (code & vec4u(4u)) != vec4u();
    let words = select(select(word0, word1, odd), select(word2, word3, odd), code >= vec4u(8u));
    values[i] = vec4f(bitcast<vec4i>(words << (24u - 8u * (code & vec4u(3u)))) >> vec4u(24u));
#end
    return values;
}
