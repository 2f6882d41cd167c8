// Residual add and RMSNorm, fused: y holds a + scale * b, and then the norm of that. With CHOICES, b is an MoE output: the
// weighted parts of CHOICES routed experts, and with UNWEIGHTED a shared expert's part after them. One workgroup per row.
#variant subgroup on=hardware needs=subgroups SUBGROUPS=1 THREADS=256
#variant software on=software THREADS=16
#variant baseline THREADS=128

#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/view.wgsl"

struct Params {
    a: View, b: View, y: View, width: u32, eps: f32, scale: f32,
#if CHOICES
    weights: View,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> a: array<vec4f>;              // [rows, width]
@group(0) @binding(auto) var<storage> b: array<vec4f>;              // [rows, CHOICES + UNWEIGHTED, width]
#if CHOICES
@group(0) @binding(auto) var<storage> weights: array<f32>;          // [rows, CHOICES]
#end
@group(0) @binding(auto) var<storage> factors: array<vec4f>;        // [width]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [rows, 2, width]

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let at = vector_at(p.y, group.y);
    var squares = vec4f();
    for (var i = thread.index; 4u * i < p.width; i += THREADS) {
        let part = vector_at(p.b, group.y) + i;
#if UNWEIGHTED
        // The last part has no weight: it is a shared expert's output, or a dense sublayer's.
        var sum = b[part + CHOICES * p.width / 4u];
#else
        var sum = vec4f();
#end
#unroll c < CHOICES
        sum = fma(vec4f(weights[scalar_at(p.weights, group.y) + c]), b[part + c * p.width / 4u], sum);
#end
        sum = fma(vec4f(p.scale), sum, a[vector_at(p.a, group.y) + i]);
        y[at + i] = sum;
        squares = fma(sum, sum, squares);
    }
    let factor = inverse_rms(dot(workgroup_sum(thread, squares), vec4f(1.0)), p.width, p.eps);
    for (var i = thread.index; 4u * i < p.width; i += THREADS) {
        y[at + p.width / 4u + i] = y[at + i] * factor * factors[i];
    }
}
