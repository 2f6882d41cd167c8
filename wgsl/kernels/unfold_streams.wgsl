// out[j] = shares[0][j] * y + Σ shares[1 + i][j] * streams[i], after adding CHOICES weighted experts to y.
// One thread per vector of y.
#variant baseline

#include "lib/view.wgsl"
#define TILE 64 * 4

struct Params {
    y: View, streams: View, shares: View, out: View, width: u32,
#if CHOICES
    routed: View, weights: View,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> y: array<vec4f>;                // [rows, width]
@group(0) @binding(auto) var<storage> streams: array<vec4f>;          // [rows, N, width]
@group(0) @binding(auto) var<storage> shares: array<f32>;             // [rows, 1 + N, N]
@group(0) @binding(auto) var<storage, read_write> out: array<vec4f>;  // [rows, N, width]
#if CHOICES
@group(0) @binding(auto) var<storage> routed: array<vec4f>;           // [rows, CHOICES, width]
@group(0) @binding(auto) var<storage> weights: array<f32>;            // [rows, CHOICES]
#end

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.y;
    let columns = p.width / 4u;
    if id.x >= columns { return; }

    var sources: array<vec4f, 1u + N>;
    sources[0] = y[vector_at(p.y, row) + id.x];
#unroll c < CHOICES
    let expert = routed[vector_at(p.routed, row) + c * columns + id.x];
    sources[0] = fma(vec4f(weights[scalar_at(p.weights, row) + c]), expert, sources[0]);
#end
#unroll i < N
    sources[1u + i] = streams[vector_at(p.streams, row) + i * columns + id.x];
#end

#unroll j < N
    var sum = vec4f();
#unroll i < 1 + N
    sum = fma(vec4f(shares[scalar_at(p.shares, row) + i * N + j]), sources[i], sum);
#end
    out[vector_at(p.out, row) + j * columns + id.x] = sum;
#end
}
