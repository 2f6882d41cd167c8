// Reads rows of the KV cache or, with WRITES, writes them. The cache lies in BANKS bindings.
//
// STORAGE is 0 for F32, 1 for F16, 2 for FP8 and 3 for FP4. `Storage` in minke-graph has the layouts. A head is COLUMNS
// vectors of four values. In FP8 only the first PLAIN of them are quantized, and the RoPE dimensions after them are BF16.
// A kernel that reads F16 values into F16 operands sets NATIVE_F16, so that they are copied without a conversion.
#default WRITES 0
#default NATIVE_F16 0
#include "lib/cache.wgsl"

#if STORAGE == 0
alias Element = vec4f;
#elif STORAGE == 1 && NATIVE_F16
alias Element = vec4h;
#elif STORAGE == 1
// Packed, so that no F16 feature is needed.
alias Element = vec2u;
#else
alias Element = u32;
#include "lib/minifloat.wgsl"
const FIRST_SCALE = select(2u * COLUMNS - PLAIN, COLUMNS / 2u, STORAGE == 3u);
#end

#repeat b < BANKS
#if WRITES
@group(0) @binding(auto) var<storage, read_write> bank${b}: array<Element>;
#else
@group(0) @binding(auto) var<storage> bank${b}: array<Element>;
#end
#end

#if WRITES
fn put(spot: Spot, index: u32, element: Element) {
#repeat b < BANKS
    if spot.x == ${b}u || BANKS == 1u { bank${b}[spot.y + index] = element; }
#end
}

// Thread `column` has that vector of a head, and threads from COLUMNS on have none. Call it in uniform control flow.
fn store_head(spot: Spot, column: u32, value: vec4f) {
#if STORAGE == 0
    if column < COLUMNS { put(spot, column, value); }
#elif STORAGE == 1
    let finite = clamp(value, vec4f(-65504.0), vec4f(65504.0));
    if column < COLUMNS { put(spot, column, vec2u(pack2x16float(finite.xy), pack2x16float(finite.zw))); }
#else
    let codes = quantise(column, value);
#if STORAGE == 2
    if column < PLAIN {
        put(spot, column, codes.x | (codes.y << 8u) | (codes.z << 16u) | (codes.w << 24u));
    } else if column < COLUMNS {
        let bits = bitcast<vec4u>(value);
        let bf16_bits = (bits + 0x7fffu + ((bits >> vec4u(16u)) & vec4u(1u))) >> vec4u(16u);
        put(spot, 2u * column - PLAIN, bf16_bits.x | (bf16_bits.y << 16u));
        put(spot, 2u * column - PLAIN + 1u, bf16_bits.z | (bf16_bits.w << 16u));
    }
#else
    let nibbles = codes.x | (codes.y << 4u) | (codes.z << 8u) | (codes.w << 12u);
    let other = u32(swap(column, vec4f(f32(nibbles)), 1u).x);
    if column < COLUMNS && column % 2u == 0u { put(spot, column / 2u, nibbles | (other << 16u)); }
#end
    if column < (SCALES + 3u) / 4u {
        var word = 0u;
        for (var i = 4u * column; i < min(4u * column + 4u, SCALES); i++) {
            word |= shmem.scales[i] << (i % 4u * 8u);
        }
        put(spot, FIRST_SCALE + column, word);
    }
#end
}
#else
fn element(spot: Spot, index: u32) -> Element {
#repeat b < BANKS - 1
    if spot.x == ${b}u { return bank${b}[spot.y + index]; }
#end
    return bank${BANKS - 1}[spot.y + index];
}

fn load_vector(spot: Spot, column: u32) -> vec4f {
#if STORAGE == 0 || (STORAGE == 1 && NATIVE_F16)
    return vec4f(element(spot, column));
#elif STORAGE == 1
    let pairs = element(spot, column);
    return vec4f(unpack2x16float(pairs.x), unpack2x16float(pairs.y));
#else
    if column >= PLAIN {
        let pairs = vec2u(element(spot, 2u * column - PLAIN), element(spot, 2u * column - PLAIN + 1u));
        return bitcast<vec4f>((pairs.xxyy << vec4u(16u, 0u, 16u, 0u)) & vec4u(0xffff0000u));
    }
    let index = column / BLOCK_COLUMNS;
    let scale = (element(spot, FIRST_SCALE + index / 4u) >> (index % 4u * 8u)) & 0xffu;
    const BITS = 1u + EXPONENT_BITS + MANTISSA_BITS;
    let word = element(spot, column * BITS / 8u) >> (column * BITS % 8u * 4u);
    return dequantise((vec4u(word) >> (BITS * vec4u(0u, 1u, 2u, 3u))) & vec4u((1u << BITS) - 1u), scale);
#end
}
#end
