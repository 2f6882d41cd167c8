// Writes one part of the concatenation y: the mean of x's residual streams, plus the addend with ADDEND. One thread per
// vector.
#variant fallback on=request THREADS=32
#variant baseline THREADS=64

#include "lib/view.wgsl"
#define TILE THREADS * 4

struct Params {
    x: View, y: View, width: u32, streams: u32,
#if ADDEND
    addend: View,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> x: array<vec4f>;              // [rows, streams, width]
#if ADDEND
@group(0) @binding(auto) var<storage> addend: array<vec4f>;         // [rows, width]
#end
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [rows, width]

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if 4u * id.x >= p.width { return; }
    var sum = vec4f();
    for (var i = 0u; i < p.streams; i++) {
        sum += x[vector_at(p.x, id.y) + i * p.width / 4u + id.x];
    }
    sum /= f32(p.streams);
#if ADDEND
    sum += addend[vector_at(p.addend, id.y) + id.x];
#end
    y[vector_at(p.y, id.y) + id.x] = sum;
}
