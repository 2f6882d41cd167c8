// y = a + b. One thread per vector.
#variant baseline

#include "lib/view.wgsl"
#define TILE 64 * 4

struct Params { a: View, b: View, y: View, width: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> a: array<vec4f>;              // [rows, width]
@group(0) @binding(auto) var<storage> b: array<vec4f>;              // [rows, width]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [rows, width]

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if 4u * id.x >= p.width { return; }
    y[vector_at(p.y, id.y) + id.x] = a[vector_at(p.a, id.y) + id.x] + b[vector_at(p.b, id.y) + id.x];
}
