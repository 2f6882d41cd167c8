// Scores experts by sqrt(softplus(logit)), picks K by a table or by score + bias, and normalises their scores.
// With SOFTMAX, picks by logit, and weighs by the softmax over all experts.
// One workgroup per row. Each thread counts the experts that beat its own, which gives every rank without a sort.
#variant fallback on=request THREADS=32
#variant baseline THREADS=256

#include "lib/barrier.wgsl"
#include "lib/math.wgsl"
#include "lib/view.wgsl"

struct Params { logits: View, out: View, scale: f32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> logits: array<f32>;           // [rows, EXPERTS]
@group(0) @binding(auto) var<storage, read_write> out: array<u32>;  // [rows, K ids, padding, K weights]
#if HASHED || APART
#include "lib/step.wgsl"
#end
#if HASHED
@group(0) @binding(auto) var<storage> selection: array<u32>;        // [vocabulary, K]
#elif SOFTMAX == 0
@group(0) @binding(auto) var<storage> selection: array<f32>;        // [EXPERTS], the bias
#end
#if APART
@group(0) @binding(auto) var<storage> image_bias: array<f32>;       // [EXPERTS], for a row that brings its embedding
#end
#if HASHED == 0
#shared keys: array<u32, EXPERTS>
#end
#shared chosen: array<u32, K>

fn logit(row: u32, expert: u32) -> f32 {
    return logits[scalar_at(p.logits, row) + expert];
}

// With SOFTMAX it is relative to the best expert's, which must have been chosen.
fn score(row: u32, expert: u32) -> f32 {
#if SOFTMAX
    return exp(logit(row, expert) - logit(row, shmem.chosen[0]));
#else
    return sqrt(softplus(logit(row, expert)));
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = group.y;
#if HASHED
    for (var c = thread; c < K; c += THREADS) {
        shmem.chosen[c] = selection[step_row(row).token * K + c];
    }
#else
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
#if SOFTMAX
        shmem.keys[expert] = sort_key(logit(row, expert));
#else
        var bias = selection[expert];
#if APART
        if step_row(row).embedding != 0u { bias = image_bias[expert]; }
#end
        shmem.keys[expert] = sort_key(score(row, expert) + bias);
#end
    }
    barrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let own = shmem.keys[expert];
        var rank = 0u;
        for (var other = 0u; other < EXPERTS; other++) {
            rank += u32(shmem.keys[other] > own || (shmem.keys[other] == own && other < expert));
        }
        if rank < K { shmem.chosen[rank] = expert; }
    }
#end
    barrier();

    for (var c = thread; c < K; c += THREADS) {
        var sum = 0.0;
#if SOFTMAX
        for (var expert = 0u; expert < EXPERTS; expert++) {
            sum += score(row, expert);
        }
#else
        for (var i = 0u; i < K; i++) {
            sum += score(row, shmem.chosen[i]);
        }
#end
        let at = scalar_at(p.out, row) + c;
        out[at] = shmem.chosen[c];
        out[at + p.out.y / 2u] = bitcast<u32>(p.scale * score(row, shmem.chosen[c]) / (sum + 1e-20));
    }
}
