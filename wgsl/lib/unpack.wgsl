// Dequantization helpers: from packed words to floats, lowest bits first.

fn unsigned_bytes(word: u32) -> vec4f {
    return vec4f((vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu));
}

fn signed_bytes(word: u32) -> vec4f {
    return vec4f(bitcast<vec4i>(vec4u(word) << vec4u(24u, 16u, 8u, 0u)) >> vec4u(24u));
}

// `count` bits of each of sixteen bytes, from bit `first` on.
fn fields(bytes: vec4u, first: u32, count: u32) -> vec4u {
    return (bytes >> vec4u(first)) & vec4u(((1u << count) - 1u) * 0x01010101u);
}

// Each of sixteen bits in a byte of its own.
fn spread(bits: u32) -> vec4u {
    return (((vec4u(bits) >> vec4u(0u, 4u, 8u, 12u)) & vec4u(15u)) * 0x00204081u) & vec4u(0x01010101u);
}

// With RAW_CODES, a run holds its codes as they are stored, and leaves any zero point or minimum to the kernel, as its offset.
// The codes are not even converted: an integer below 1,024 has the bits of a subnormal F16, which is that integer divided
// by RAW_FACTOR. So one mask yields two values, and Apple's and AMD's GPUs multiply them as they are.
#default RAW_CODES 0
const RAW_FACTOR = 0x1p24f;

// The factor for codes that start at this bit of their byte.
fn raw_factor_from_bit(bit: u32) -> f32 {
    return bitcast<f32>(bitcast<u32>(RAW_FACTOR) - (bit << 23u));
}

// The bits of each byte that the byte `mask` selects, divided by RAW_FACTOR.
fn raw_bytes(word: u32, mask: u32) -> vec4f {
    return interleave(word & (mask * 0x00010001u), (word >> 8u) & (mask * 0x00010001u));
}

fn raw_codes(bytes: vec4u, mask: u32) -> mat4x4f {
    return mat4x4f(raw_bytes(bytes.x, mask), raw_bytes(bytes.y, mask), raw_bytes(bytes.z, mask), raw_bytes(bytes.w, mask));
}

// `scale * (code - zero)` for sixteen bytes.
fn centred_run(codes: vec4u, scale: f32, zero: f32) -> Run {
#if RAW_CODES
    return offset_run(codes, scale, -zero * scale);
#else
    var values: mat4x4f;
#unroll i < 4
    values[i] = unsigned_bytes(codes[i]) - zero;
#end
    return scaled_run(scale, values);
#end
}

// `scale * code` for sixteen signed bytes.
fn signed_run(codes: vec4u, scale: f32) -> Run {
#if RAW_CODES
    return centred_run(codes ^ vec4u(0x80808080u), scale, 128.0);
#else
    return scaled_run(scale, mat4x4f(signed_bytes(codes.x), signed_bytes(codes.y), signed_bytes(codes.z), signed_bytes(codes.w)));
#end
}

// `scale * code + offset` for sixteen bytes.
fn offset_run(codes: vec4u, scale: f32, offset: f32) -> Run {
#if RAW_CODES
    return Run(scale * RAW_FACTOR, raw_codes(codes, 0xffu), offset);
#else
    var values: mat4x4f;
#unroll i < 4
    values[i] = fma(unsigned_bytes(codes[i]), vec4f(scale), vec4f(offset));
#end
    return scaled_run(1.0, values);
#end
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

// Four values from two words of F16 pairs: values 0 and 2, and values 1 and 3.
fn interleave(even_pair: u32, odd_pair: u32) -> vec4f {
    let even = halves(even_pair);
    let odd = halves(odd_pair);
    return vec4f(even.x, odd.x, even.y, odd.y);
}

// 2^(byte - 127).
fn e8m0(word: u32) -> f32 {
    return bitcast<f32>(max((word & 0xffu) << 23u, 1u << 22u));
}

// Four E4M3 bytes, divided by E4M3_FACTOR. Moved into an F16's bits, they need no case for subnormals.
const E4M3_FACTOR = 256.0;

fn e4m3(word: u32) -> vec4f {
    return interleave(((word & 0x00800080u) << 8u) | ((word & 0x007f007fu) << 7u), (word & 0x80008000u) | ((word & 0x7f007f00u) >> 1u));
}

// The high nibbles of four bytes as E2M1, divided by E2M1_FACTOR.
const E2M1_FACTOR = 16384.0;

fn high_e2m1(word: u32) -> vec4f {
    // Each byte gets the sign in bit 7 and the rest in bits 1 to 3, as an F16's high byte has them.
    let bytes = (word & 0x80808080u) | ((word >> 3u) & 0x7f7f7f7fu);
    return interleave((bytes << 8u) & 0x8e008e00u, bytes & 0x8e008e00u);
}
