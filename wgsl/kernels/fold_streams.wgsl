// x = norm(Σ (sigmoid(logit[i]) + eps) * streams[i]), where logit = scale * mixed / rms(streams) + base.
// With SINKHORN, also the shares for unfolding. One workgroup per row; its last thread balances the shares.
#variant subgroup needs=subgroups SUBGROUPS=1
#variant baseline

#define THREADS 256
#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/view.wgsl"

struct Params { streams: View, mixed: View, out: View, width: u32, eps: f32, norm_eps: f32, rounds: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> streams: array<vec4f>;          // [rows, N, width]
@group(0) @binding(auto) var<storage> mixed: array<f32>;              // [rows, 2 + N, N], or [rows, N]
@group(0) @binding(auto) var<storage> base: array<f32>;               // as a row of mixed
@group(0) @binding(auto) var<storage> scale: array<f32>;              // [3], or [1]
@group(0) @binding(auto) var<storage> weight: array<vec4f>;           // [width]
@group(0) @binding(auto) var<storage, read_write> out: array<vec4f>;  // [rows, width + (1 + N) * N]

// Part 0 weighs the fold, part 1 the sublayer's output, and part 2 is the matrix between streams.
fn logit(row: u32, normed: f32, part: u32, i: u32) -> f32 {
    return scale[part] * mixed[scalar_at(p.mixed, row) + part * N + i] * normed + base[part * N + i];
}

#if SINKHORN
#define SHARE_VECTORS ((1 + N) * N + 3) / 4

// Every index is a constant, so the matrix stays in registers.
fn write_shares(row: u32, normed: f32) {
    var shares: array<f32, 4u * SHARE_VECTORS>;  // [1 + N, N]
#unroll i < N
    shares[i] = 2.0 * sigmoid(logit(row, normed, 1u, i));
    var peak = MASKED;
    var sum = 0.0;
#unroll j < N
    shares[N + N * i + j] = logit(row, normed, 2u, N * i + j);
    peak = max(peak, shares[N + N * i + j]);
#end
#unroll j < N
    shares[N + N * i + j] = exp(shares[N + N * i + j] - peak);
    sum += shares[N + N * i + j];
#end
#unroll j < N
    shares[N + N * i + j] = shares[N + N * i + j] / sum + p.eps;
#end
#end

    for (var turn = 0u; turn < p.rounds; turn++) {
        // Rows, then columns. The softmax took the place of the first round's rows.
#unroll columns < 2
        const across = select(N, 1u, columns == 1u);
        const along = select(1u, N, columns == 1u);
        if turn + columns > 0u {
#unroll a < N
            var sum = 0.0;
#unroll b < N
            sum += shares[N + a * across + b * along];
#end
            let inverse = 1.0 / (sum + p.eps);
#unroll b < N
            shares[N + a * across + b * along] *= inverse;
#end
#end
        }
#end
    }

    let at = vector_at(p.out, row) + p.width / 4u;
#unroll i < SHARE_VECTORS
    out[at + i] = vec4f(shares[4u * i], shares[4u * i + 1u], shares[4u * i + 2u], shares[4u * i + 3u]);
#end
}
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let row = group.y;
    let columns = p.width / 4u;
    let source = vector_at(p.streams, row);
    let folded = vector_at(p.out, row);

    var squares = vec4f();
    for (var c = thread.index; c < N * columns; c += THREADS) {
        squares = fma(streams[source + c], streams[source + c], squares);
    }
    let normed = inverse_rms(dot(workgroup_sum(thread, squares), vec4f(1.0)), N * p.width, p.norm_eps);

#repeat i < N
    let weight${i} = vec4f(sigmoid(logit(row, normed, 0u, ${i}u)) + p.eps);
#end
    squares = vec4f();
    for (var c = thread.index; c < columns; c += THREADS) {
        var sum = vec4f();
#repeat i < N
        sum = fma(weight${i}, streams[source + ${i}u * columns + c], sum);
#end
        out[folded + c] = sum;
        squares = fma(sum, sum, squares);
    }
    let factor = inverse_rms(dot(workgroup_sum(thread, squares), vec4f(1.0)), p.width, p.norm_eps);
    for (var c = thread.index; c < columns; c += THREADS) {
        out[folded + c] = out[folded + c] * factor * weight[c];
    }
#if SINKHORN
    if thread.index == THREADS - 1u { write_shares(row, normed); }
#end
}
