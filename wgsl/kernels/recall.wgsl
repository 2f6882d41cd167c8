// Reads what the previous position stored in a ring buffer: y = ring[position - 1], or zeros at position 0. One thread per
// vector.
#variant fallback on=request THREADS=32
#variant baseline THREADS=64

#include "lib/cache.wgsl"
#include "lib/view.wgsl"
#define TILE THREADS * 4

struct Params { ring: Cache, y: View, width: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> bank0: array<vec4f>;          // [sequence slots, positions, width]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [rows, width]

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if 4u * id.x >= p.width { return; }
    let row = step_row(id.y);
    var value = vec4f();
    if row.position > 0u { value = bank0[ring_at(p.ring, row, row.position - 1u).y + id.x]; }
    y[vector_at(p.y, id.y) + id.x] = value;
}
