// Writes the KV cache: cache[position] = rope(norm(x)), head by head. One workgroup per head and row, one thread per vector.
// The norm covers a head's first NORMED vectors. Heads from `key_heads` on are values, and are stored as they are. With
// LATENT, one more workgroup applies RMSNorm to the queries' low-rank latent. Then come COMPRESSORS more, which run
// the layer's KV compressors to save their dispatches.
#variant subgroup needs=subgroups SUBGROUPS=1
#variant fallback on=request THREADS=256
#variant baseline

#default THREADS (COLUMNS + 31) / 32 * 32
#define WRITES 1
#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/stored.wgsl"
#include "lib/view.wgsl"

struct Params {
    x: View, cache: Cache, heads: u32, key_heads: u32, eps: f32,
#if TURNED
    rope: u32,
#end
#if LATENT
    plain: View, normed: View, width: u32, norm_eps: f32,
#end
#repeat n < COMPRESSORS
    values${n}: View, gates${n}: View, pending${n}: Cache, entries${n}: Cache, rope${n}: u32, eps${n}: f32,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> x: array<vec4f>;                   // [rows, heads, 4 * COLUMNS]
#if NORMED
@group(0) @binding(auto) var<storage> weight: array<vec4f>;              // [4 * NORMED]
#end
#if TURNED
#include "lib/rope.wgsl"
#end
#if LATENT
#include "lib/norm.wgsl"
#end
#if COMPRESSORS
#include "lib/compress.wgsl"
#end

fn weighted(head: u32, column: u32) -> vec4f {
#if NORMED
    if column < NORMED { return x[head + column] * weight[column]; }
#end
    return x[head + column];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
#if LATENT
    if group.x == p.heads {
        norm_row(group.y, thread);
        return;
    }
#end
#repeat n < COMPRESSORS
    if group.x == p.heads + LATENT + ${n}u {
        compress${n}(group.y, thread);
        return;
    }
#end
    let row = step_row(group.y);
    if (row.position + 1u) % p.cache.z != 0u { return; }
    let head = vector_at(p.x, group.y) + group.x * COLUMNS;
    let column = min(thread.index, COLUMNS - 1u);
    var value = weighted(head, column);
#if TURNED
    value = rotate(row, p.rope, column, value, weighted(head, partner(column)), 1.0);
#end
#if NORMED
    // RoPE is linear, so the norm's factor can come after it.
    let squares = select(vec4f(), x[head + column] * x[head + column], thread.index < NORMED);
    let factor = inverse_rms(dot(workgroup_sum(thread, squares), vec4f(1.0)), 4u * NORMED, p.eps);
    value *= select(1.0, factor, column < NORMED);
#end
    if group.x >= p.key_heads { value = x[head + column]; }
#if RING
    let spot = ring_at(p.cache, row, row.position);
#else
    let spot = paged_at(p.cache, row, row.position / p.cache.z);
#end
    store_head(spot + Spot(0u, group.x * COLUMNS), thread.index, value);
}
