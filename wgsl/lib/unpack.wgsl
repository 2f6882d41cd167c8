// Dequantization helpers: from packed words to floats, lowest bits first.

fn unsigned_bytes(word: u32) -> vec4f {
    return vec4f((vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu));
}

// With UNORM, `signed_bytes` takes one instruction where a GPU has it, in place of shifts and conversions. That is off by up
// to 2e-5.
#default UNORM 0

fn signed_bytes(word: u32) -> vec4f {
#if UNORM
    return fma(unpack4x8unorm(word ^ 0x80808080u), vec4f(255.0), vec4f(-128.0));
#else
    return vec4f(bitcast<vec4i>(vec4u(word) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
#end
}

// `count` bits of each of sixteen bytes, from bit `first` on.
fn fields(bytes: vec4u, first: u32, count: u32) -> vec4u {
    return (bytes >> vec4u(first)) & vec4u(((1u << count) - 1u) * 0x01010101u);
}

// Each of sixteen bits in a byte of its own.
fn spread(bits: u32) -> vec4u {
    return (((vec4u(bits) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u)) * 0x00204081u) & vec4u(0x01010101u);
}

// `scale * (code - zero)` for sixteen bytes.
fn centred_run(codes: vec4u, scale: f32, zero: f32) -> Run {
    var values: mat4x4f;
#unroll i < 4
    values[i] = unsigned_bytes(codes[i]) - zero;
#end
    return Run(scale, values);
}

// `scale * code + offset` for sixteen bytes.
fn offset_run(codes: vec4u, scale: f32, offset: f32) -> Run {
    var values: mat4x4f;
#unroll i < 4
    values[i] = fma(unsigned_bytes(codes[i]), vec4f(scale), vec4f(offset));
#end
    return Run(1.0, values);
}

// The two F16 values of a word. Weights need their subnormals: the scales of K-quants often are, and E2M1's 0.5 is decoded
// as one. WGSL allows a device to flush them to zero, so SOFT_F16 converts on bits.
#default SOFT_F16 0

fn halves(word: u32) -> vec2f {
#if SOFT_F16
    let bits = vec2u(word, word >> 16u);
    let magnitude = bits & vec2u(0x7fffu);
    // The exponent's bias grows from 15 to 127, and the exponent of infinities and NaNs from 31 to 255.
    let rebias = select(vec2u(112u << 23u), vec2u(224u << 23u), magnitude >= vec2u(0x7c00u));
    let normal = (magnitude << vec2u(13u)) + rebias;
    let subnormal = bitcast<vec2u>(vec2f(magnitude) * 0x1p-24f);
    let sign = (bits & vec2u(0x8000u)) << vec2u(16u);
    return bitcast<vec2f>(sign | select(normal, subnormal, magnitude < vec2u(0x400u)));
#else
    return unpack2x16float(word);
#end
}

fn low_half(word: u32) -> f32 {
    return halves(word).x;
}

// 2^(byte - 127).
fn e8m0(word: u32) -> f32 {
    return bitcast<f32>(max((word & 0xffu) << 23u, 1u << 22u));
}

// Four E4M3 bytes, divided by E4M3_FACTOR. Moved into an F16's bits, they need no case for subnormals.
const E4M3_FACTOR = 256.0;

fn e4m3(word: u32) -> vec4f {
    let even = halves(((word & 0x00800080u) << 8u) | ((word & 0x007f007fu) << 7u));
    let odd = halves((word & 0x80008000u) | ((word & 0x7f007f00u) >> 1u));
    return vec4f(even.x, odd.x, even.y, odd.y);
}

// The low nibbles of four bytes as E2M1, divided by E2M1_FACTOR.
const E2M1_FACTOR = 16384.0;

fn e2m1(word: u32) -> vec4f {
    let even = halves(((word & 0x00080008u) << 12u) | ((word & 0x00070007u) << 9u));
    let odd = halves(((word & 0x08000800u) << 4u) | ((word & 0x07000700u) << 1u));
    return vec4f(even.x, odd.x, even.y, odd.y);
}
