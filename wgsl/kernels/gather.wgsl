// y = the output rows of x, which are those whose logits are computed. One thread per vector.
#variant fallback on=request THREADS=32
#variant baseline THREADS=64

#include "lib/step.wgsl"
#include "lib/view.wgsl"
#define TILE THREADS * 4

struct Params { x: View, y: View, width: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> x: array<vec4f>;              // [rows, width]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [output rows, width]

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if 4u * id.x >= p.width { return; }
    y[vector_at(p.y, id.y) + id.x] = x[vector_at(p.x, wanted_row(id.y)) + id.x];
}
