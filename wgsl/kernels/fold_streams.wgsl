// Hyper-connections (mHC): mixes the N residual streams into a sublayer's input x.
// x = norm(Σ (sigmoid(logit[i]) + eps) * streams[i]), where logit = scale * mixed / rms(streams) + base.
// `mixed` and the rms come from the partial sums of `mix_streams`. The outer norm is there only with NORMED.
//
// One workgroup per row. With SINKHORN, a second workgroup computes the `shares` meanwhile: the weights by which the
// sublayer's output and the old streams make the new streams. It has its own because Sinkhorn-Knopp is one long serial
// chain.
//
// With LAGS, the mixing weights that are computed here are written out for the next fold. This fold then uses the GIVEN
// weights, or else the first stream alone.
//
// With EXPERTS, x goes to a router of so many. A decode row's workgroup then also makes the router's logits from the sums of
// `lib/router_sums.wgsl`, and routes.
#variant subgroup on=hardware needs=subgroups SUBGROUPS=1 THREADS=256
#variant software on=software THREADS=32
#variant baseline THREADS=256

#define VECTORS PARTIAL_WORDS / 4
#define TEAMS THREADS / VECTORS
#include "lib/barrier.wgsl"
#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/view.wgsl"
#if EXPERTS
#include "lib/route.wgsl"
#include "lib/span.wgsl"
#end

struct Params {
    slices: View, out: View, width: u32, eps: f32, norm_eps: f32, rounds: u32,
#if GIVEN
    given: View,
#end
#if EXPERTS
    router_sums: View, logits: View, choices: View, route_scale: f32,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> slices: array<vec4f>;           // [rows, slices, PARTIAL_WORDS]
@group(0) @binding(auto) var<storage> base: array<f32>;               // [MIX]
@group(0) @binding(auto) var<storage> scale: array<f32>;              // [3], or [1]
#if NORMED
@group(0) @binding(auto) var<storage> weight: array<vec4f>;           // [width]
#end
@group(0) @binding(auto) var<storage, read_write> out: array<vec4f>;  // [rows, x, streams, shares, weights]
#if GIVEN
@group(0) @binding(auto) var<storage> given: array<f32>;              // [rows, N]
#end
#if EXPERTS
@group(0) @binding(auto) var<storage, read_write> logits: array<f32>; // [rows, EXPERTS]
#end

#shared mixed: array<vec4f, THREADS>

// Leaves the sums over all slices at the start of `shmem.mixed`, and returns 1 / rms(streams).
fn sum_slices(row: u32, thread: u32) -> f32 {
    var sum = vec4f();
    for (var i = thread; i < p.slices.y / 4u && thread < TEAMS * VECTORS; i += TEAMS * VECTORS) {
        sum += slices[vector_at(p.slices, row) + i];
    }
    shmem.mixed[thread] = sum;
    barrier();
    if thread < VECTORS {
        for (var team = 1u; team < TEAMS; team++) {
            sum += shmem.mixed[team * VECTORS + thread];
        }
        shmem.mixed[thread] = sum;
    }
    barrier();
    return inverse_rms(shmem.mixed[MIX / 4u][MIX % 4u], N * p.width, p.norm_eps);
}

// Part 0 weighs the streams into the sublayer's input (the paper's H_pre), part 1 weighs its output into the streams
// (H_post), and part 2 is the matrix from streams to streams (H_res).
fn logit(inv_rms: f32, part: u32, i: u32) -> f32 {
    let at = part * N + i;
    return scale[part] * shmem.mixed[at / 4u][at % 4u] * inv_rms + base[at];
}

// The weight of stream i in the sublayer's input, as this fold computes it.
fn own_weight(inv_rms: f32, i: u32) -> f32 {
    return sigmoid(logit(inv_rms, 0u, i)) + p.eps;
}

#if SINKHORN
#define SHARE_VECTORS ((1 + N) * N + 3) / 4

// Writes H_post, and H_res after Sinkhorn-Knopp has made it doubly stochastic. Every index is a constant, so the matrix
// stays in registers.
fn write_shares(row: u32, inv_rms: f32) {
    var shares: array<f32, 4u * SHARE_VECTORS>;  // [1 + N, N]
#unroll i < N
    shares[i] = 2.0 * sigmoid(logit(inv_rms, 1u, i));
    var peak = MASKED;
    var sum = 0.0;
#unroll j < N
    shares[N + N * i + j] = logit(inv_rms, 2u, N * i + j);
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

    for (var iteration = 0u; iteration < p.rounds; iteration++) {
        // Normalises the rows, then the columns. In the first round, the softmax has normalised the rows already.
#unroll columns < 2
        const across = select(N, 1u, columns == 1u);
        const along = select(1u, N, columns == 1u);
        if iteration + columns > 0u {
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

    let at = vector_at(p.out, row) + (1u + N) * p.width / 4u;
#unroll i < SHARE_VECTORS
    out[at + i] = vec4f(shares[4u * i], shares[4u * i + 1u], shares[4u * i + 2u], shares[4u * i + 3u]);
#end
#if LAGS
#unroll i < N
    out[at + SHARE_VECTORS + i / 4u][i % 4u] = own_weight(inv_rms, i);
#end
#end
}
#end

#if EXPERTS
// Routes a decode row, whose x is `factor` times the norm's weight times its streams, weighed by the lanes of `pre`.
fn route_folded(row: u32, pre: vec4f, factor: f32, thread: u32) {
    let at = vector_at(p.router_sums, row - first_row(OUTPUT_ROWS));
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        var by_stream = vec4f();
#unroll segment < SEGMENTS
        by_stream += slices[at + segment * EXPERTS + expert];
#end
        let terms = pre * by_stream;
        let router_logit = factor * ((terms.x + terms.y) + (terms.z + terms.w));
        shmem.router_logits[expert] = router_logit;
        logits[scalar_at(p.logits, row) + expert] = router_logit;
    }
    route(row, thread);
}
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let row = group.y;
    let columns = p.width / 4u;
    let folded = vector_at(p.out, row);
    let inv_rms = sum_slices(row, thread.index);
#if SINKHORN
    if group.x == 1u {
        if thread.index == 0u { write_shares(row, inv_rms); }
        return;
    }
#end

#repeat i < N
#if GIVEN
    let weight${i} = vec4f(given[scalar_at(p.given, row) + ${i}u]);
#elif LAGS
    let weight${i} = vec4f(f32(${i}u == 0u));
#else
    let weight${i} = vec4f(own_weight(inv_rms, ${i}u));
#end
#end
    var squares = vec4f();
    for (var c = thread.index; c < columns; c += THREADS) {
        var sum = vec4f();
#repeat i < N
        sum = fma(weight${i}, out[folded + ${1 + i}u * columns + c], sum);
#end
        out[folded + c] = sum;
        squares = fma(sum, sum, squares);
    }
#if NORMED
    let factor = inverse_rms(dot(workgroup_sum(thread, squares), vec4f(1.0)), p.width, p.norm_eps);
    for (var c = thread.index; c < columns; c += THREADS) {
        out[folded + c] = out[folded + c] * factor * weight[c];
    }
#end
#if EXPERTS
    var pre = vec4f();
#repeat i < N
    pre[${i}] = weight${i}.x;
#end
    if row >= first_row(OUTPUT_ROWS) { route_folded(row, pre, factor, thread.index); }
#end
}
