// The indexer's queries for an FP4 key cache: y = rope(q), Hadamard-transformed and rounded to FP4 as the keys are. One
// workgroup per head and row, one thread per vector.
#variant fallback on=request THREADS=256
#variant baseline

#default THREADS (COLUMNS + 31) / 32 * 32
#define WRITES 1
#include "lib/minifloat.wgsl"
#include "lib/rope.wgsl"
#include "lib/view.wgsl"

struct Params { q: View, y: View, rope: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> q: array<vec4f>;              // [rows, heads, 4 * COLUMNS]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // as q

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let head = vector_at(p.q, group.y) + group.x * COLUMNS;
    let column = min(thread, COLUMNS - 1u);
    let codes = quantise(thread, rotate(step_row(group.y), p.rope, column, q[head + column], q[head + partner(column)], 1.0));
    if thread < COLUMNS {
        y[vector_at(p.y, group.y) + group.x * COLUMNS + column] = dequantise(codes, shmem.scales[column / BLOCK_COLUMNS]);
    }
}
