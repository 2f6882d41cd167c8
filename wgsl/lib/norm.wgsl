// RMSNorm of one row by one workgroup: normed = factors * plain / sqrt(mean(plain²) + norm_eps). The kernel's parameters
// need the views `plain` and `normed`, `width` and `norm_eps`.
#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/view.wgsl"

@group(0) @binding(auto) var<storage> plain: array<vec4f>;               // [rows, width]
@group(0) @binding(auto) var<storage> factors: array<vec4f>;             // [width]
@group(0) @binding(auto) var<storage, read_write> normed: array<vec4f>;  // [rows, width]

fn norm_row(row: u32, thread: Thread) {
    let at = vector_at(p.plain, row);
    var squares = vec4f();
    for (var i = thread.index; 4u * i < p.width; i += THREADS) {
        squares = fma(plain[at + i], plain[at + i], squares);
    }
    let scale = inverse_rms(dot(workgroup_sum(thread, squares), vec4f(1.0)), p.width, p.norm_eps);
    for (var i = thread.index; 4u * i < p.width; i += THREADS) {
        normed[vector_at(p.normed, row) + i] = plain[at + i] * scale * factors[i];
    }
}
