// KV cache quantization to FP8 and FP4, rounding as DeepSeek-V4 did in training. A workgroup takes one head, and thread
// `column` has that vector of it.
//
// With STORAGE 2, the first PLAIN vectors become E4M3, with a power-of-two scale for each 64 values. With STORAGE 3, the
// head's Hadamard transform becomes E2M1, with such a scale for each 32. All of it is done on bits, which fast maths cannot
// change.
#if STORAGE == 2
#define EXPONENT_BITS 4
#define MANTISSA_BITS 3
#define BLOCK_COLUMNS 16
const TOP = 448.0f;
const FLOOR = 1e-4f;
#else
#define EXPONENT_BITS 2
#define MANTISSA_BITS 1
#define BLOCK_COLUMNS 8
const TOP = 6.0f;
const FLOOR = 0x1.8p-124f;
#end
#define SCALES (PLAIN + BLOCK_COLUMNS - 1) / BLOCK_COLUMNS
const BIAS = (1u << (EXPONENT_BITS - 1u)) - 1u;
const DROPPED = 23u - MANTISSA_BITS;
// A subnormal code is a multiple of 1 / QUANTA.
const QUANTA = f32(1u << (BIAS - 1u + MANTISSA_BITS));

fn power_of_two(biased_exponent: u32) -> f32 {
    return bitcast<f32>(biased_exponent << 23u);
}

fn dequantise(codes: vec4u, scale: u32) -> vec4f {
    const MAGNITUDE_BITS = EXPONENT_BITS + MANTISSA_BITS;
    let code = codes & vec4u((1u << MAGNITUDE_BITS) - 1u);
    let normal = (code << vec4u(DROPPED)) + ((127u - BIAS) << 23u);
    let magnitude = select(normal, bitcast<vec4u>(vec4f(code) / QUANTA), code < vec4u(1u << MANTISSA_BITS));
    return bitcast<vec4f>(magnitude | ((codes >> vec4u(MAGNITUDE_BITS)) << vec4u(31u))) * power_of_two(scale);
}

#if WRITES
#include "lib/barrier.wgsl"
#shared exchange: array<vec4f, COLUMNS>
#shared scales: array<u32, SCALES + 1u>

// The value of thread `column ^ stride`.
fn swap(column: u32, value: vec4f, stride: u32) -> vec4f {
    if column < COLUMNS { shmem.exchange[column] = value; }
    barrier();
    let other = shmem.exchange[min(column ^ stride, COLUMNS - 1u)];
    barrier();
    return other;
}

fn hadamard(column: u32, value: vec4f) -> vec4f {
    let pairs = value.xxzz + value.yyww * vec4f(1.0, -1.0, 1.0, -1.0);
    var sums = pairs.xyxy + pairs.zwzw * vec4f(1.0, 1.0, -1.0, -1.0);
    for (var stride = 1u; stride < COLUMNS; stride *= 2u) {
        sums = swap(column, sums, stride) + select(sums, -sums, (column & stride) != 0u);
    }
    const FACTOR = f32(1.0 / sqrt(${4 * COLUMNS}.0));
    return sums * FACTOR;
}

// Ties go to even, which `round` does not do on every driver. Below the lowest exponent, more bits are dropped.
fn nearest_code(magnitude: vec4f) -> vec4u {
    const LOWEST = vec4u(128u - BIAS);
    let bits = bitcast<vec4u>(magnitude);
    let exponent = bits >> vec4u(23u);
    let significand = (bits & vec4u(0x7fffffu)) | vec4u(0x800000u);
    let dropped = min(DROPPED + LOWEST - min(exponent, LOWEST), vec4u(31u));
    let under_half = (vec4u(1u) << (dropped - 1u)) - 1u;
    let rounded = (significand + under_half + ((significand >> dropped) & vec4u(1u))) >> dropped;
    return rounded + ((max(exponent, LOWEST) - LOWEST) << vec4u(MANTISSA_BITS));
}

// Returns the vector's four codes. Afterwards, `shmem.scales` has the biased exponent of each quant block's scale.
fn quantise(column: u32, unrounded: vec4f) -> vec4u {
#if STORAGE == 3
    let value = hadamard(column, unrounded);
#else
    let value = unrounded;
#end
    if column < COLUMNS { shmem.exchange[column] = abs(value); }
    barrier();
    if column < SCALES {
        var peaks = vec4f(FLOOR);
        for (var i = column * BLOCK_COLUMNS; i < min((column + 1u) * BLOCK_COLUMNS, PLAIN); i++) {
            peaks = max(peaks, shmem.exchange[i]);
        }
        let peak = bitcast<u32>(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
        let top = TOP;
        shmem.scales[column] = (peak + (128u << 23u) - 1u - bitcast<u32>(top)) >> 23u;
    }
    barrier();

    var scale = 127u;
    if column < PLAIN { scale = shmem.scales[column / BLOCK_COLUMNS]; }
    let magnitude = min(abs(value) * power_of_two(254u - scale), vec4f(TOP));
    return nearest_code(magnitude) | ((bitcast<vec4u>(value) >> vec4u(31u)) << vec4u(EXPONENT_BITS + MANTISSA_BITS));
}
#end
