// y = weight * x / sqrt(mean(x²) + eps). One workgroup per row.
#variant subgroup needs=subgroups SUBGROUPS=1
#variant baseline

#define THREADS 128
#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/view.wgsl"

struct Params { x: View, y: View, width: u32, eps: f32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> x: array<vec4f>;              // [rows, width]
@group(0) @binding(auto) var<storage> weight: array<vec4f>;         // [width]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [rows, width]

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let at = vector_at(p.x, group.y);
    var squares = vec4f();
    for (var i = thread.index; 4u * i < p.width; i += THREADS) {
        squares = fma(x[at + i], x[at + i], squares);
    }
    let scale = inverse_rms(dot(workgroup_sum(thread, squares), vec4f(1.0)), p.width, p.eps);
    for (var i = thread.index; 4u * i < p.width; i += THREADS) {
        y[vector_at(p.y, group.y) + i] = x[at + i] * scale * weight[i];
    }
}
