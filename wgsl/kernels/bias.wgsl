// y = x + bias; with GELU, y = z Φ(z) for z = x + bias. One thread per vector.
#variant fallback on=request THREADS=32
#variant baseline THREADS=64

#include "lib/view.wgsl"
#define TILE THREADS * 4

struct Params { x: View, y: View, width: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> x: array<vec4f>;              // [rows, width]
@group(0) @binding(auto) var<storage> bias: array<vec4f>;           // [width]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [rows, width]

// WGSL has no error function. This is formula 7.1.26 of Abramowitz and Stegun, which is good to 1.5e-7.
fn normal_cdf(z: vec4f) -> vec4f {
    let t = 1.0 / (1.0 + 0.3275911 * sqrt(0.5) * abs(z));
    let series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let tail = 0.5 * series * exp(-0.5 * min(z * z, vec4f(160.0)));
    return select(tail, 1.0 - tail, z > vec4f());
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if 4u * id.x >= p.width { return; }
    var z = x[vector_at(p.x, id.y) + id.x] + bias[id.x];
#if GELU
    z *= normal_cdf(z);
#end
    y[vector_at(p.y, id.y) + id.x] = z;
}
