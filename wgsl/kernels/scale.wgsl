// y = factor * x. One thread per vector.
#variant fallback on=request THREADS=32
#variant baseline THREADS=64

#include "lib/view.wgsl"
#define TILE THREADS * 4

struct Params { x: View, y: View, width: u32, factor: f32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> x: array<vec4f>;              // [rows, width]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [rows, width]

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if 4u * id.x >= p.width { return; }
    y[vector_at(p.y, id.y) + id.x] = p.factor * x[vector_at(p.x, id.y) + id.x];
}
