// SplitMix64, bit for bit as `Rng` in minke-formats has it. WGSL has no 64-bit integers, so one is a vec2u of its low and high
// words.

fn add_64(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}

// The high word of a product of two words.
fn multiply_high(a: u32, b: u32) -> u32 {
    let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u);
}

fn multiply_64(a: vec2u, b: vec2u) -> vec2u {
    return vec2u(a.x * b.x, multiply_high(a.x, b.x) + a.x * b.y + a.y * b.x);
}

// z ^ (z >> shift), for a shift from 1 to 31.
fn xor_shift(z: vec2u, shift: u32) -> vec2u {
    return z ^ vec2u((z.x >> shift) | (z.y << (32u - shift)), z.y >> shift);
}

// The draw that comes after `skip` others. A generator's state is the first draw from its seed.
fn splitmix(state: vec2u, skip: u32) -> vec2u {
    var z = add_64(state, multiply_64(vec2u(0x7f4a7c15u, 0x9e3779b9u), vec2u(skip + 1u, 0u)));
    z = multiply_64(xor_shift(z, 30u), vec2u(0x1ce4e5b9u, 0xbf58476du));
    z = multiply_64(xor_shift(z, 27u), vec2u(0x133111ebu, 0x94d049bbu));
    return xor_shift(z, 31u);
}
