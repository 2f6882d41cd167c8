// Collapses the residual streams: y = Σ weights[i] * streams[i], and with NORMED, the RMSNorm of that. One workgroup per
// row.
#variant subgroup on=hardware needs=subgroups SUBGROUPS=1 THREADS=256
#variant software on=software THREADS=16
#variant baseline THREADS=128

#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/view.wgsl"

struct Params { streams: View, weights: View, y: View, width: u32, eps: f32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> streams: array<vec4f>;        // [rows, N, width]
@group(0) @binding(auto) var<storage> weights: array<f32>;          // [rows, N]
#if NORMED
@group(0) @binding(auto) var<storage> factors: array<vec4f>;        // [width]
#end
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [rows, width]

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let columns = p.width / 4u;
    let at = vector_at(p.y, group.y);
    var squares = vec4f();
    for (var c = thread.index; c < columns; c += THREADS) {
        var sum = vec4f();
#unroll i < N
        let weight = weights[scalar_at(p.weights, group.y) + i];
        sum = fma(vec4f(weight), streams[vector_at(p.streams, group.y) + i * columns + c], sum);
#end
        y[at + c] = sum;
        squares = fma(sum, sum, squares);
    }
#if NORMED
    let scale = inverse_rms(dot(workgroup_sum(thread, squares), vec4f(1.0)), p.width, p.eps);
    for (var c = thread.index; c < columns; c += THREADS) {
        y[at + c] = y[at + c] * scale * factors[c];
    }
#end
}
