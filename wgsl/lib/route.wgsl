// MoE routing of one row by one workgroup: scores the experts, selects K of them, and gives their ids and weights.
//   Scoring:   sqrt(softplus(logit)), or with SOFTMAX a softmax over all experts.
//   Selection: with HASHED a table by token; with BIASED the top K by score + bias, where APART adds a second bias for
//              image rows; otherwise the top K by logit. SOFTMAX goes only with the last.
//   Weights:   `route_scale` times the scores, which NORMALISE first divides by their sum over the K selected experts.
// For the top K, each thread counts the experts that beat the one it holds, which gives every rank without a sort.
//
// The kernel's parameters need the view `choices`, and `route_scale`.
#include "lib/barrier.wgsl"
#include "lib/math.wgsl"
#include "lib/view.wgsl"

@group(0) @binding(auto) var<storage, read_write> choices: array<u32>;  // [rows, K ids, padding, K weights]
#if HASHED || APART
#include "lib/step.wgsl"
#end
#if HASHED
@group(0) @binding(auto) var<storage> selection: array<u32>;            // [vocabulary, K]
#elif BIASED
@group(0) @binding(auto) var<storage> selection: array<f32>;            // [EXPERTS], the bias
#end
#if APART
@group(0) @binding(auto) var<storage> image_bias: array<f32>;           // [EXPERTS], the bias for image rows
#end
#shared router_logits: array<f32, EXPERTS>
#if HASHED == 0
#shared keys: array<u32, EXPERTS>
#end
#shared chosen: array<u32, K>

// With SOFTMAX this is only the numerator, relative to the largest logit. It reads that from the first selected expert, so
// it may be called only after the selection.
fn score(expert: u32) -> f32 {
#if SOFTMAX
    return exp(shmem.router_logits[expert] - shmem.router_logits[shmem.chosen[0]]);
#else
    return sqrt(softplus(shmem.router_logits[expert]));
#end
}

// Each thread must have written every THREADS-th of `shmem.router_logits`, from its own index on. Call it in uniform control
// flow.
fn route(row: u32, thread: u32) {
#if HASHED
    for (var c = thread; c < K; c += THREADS) {
        shmem.chosen[c] = selection[step_row(row).token * K + c];
    }
#else
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
#if BIASED
        var bias = selection[expert];
#if APART
        if step_row(row).embedding != 0u { bias = image_bias[expert]; }
#end
        shmem.keys[expert] = sort_key(score(expert) + bias);
#else
        shmem.keys[expert] = sort_key(shmem.router_logits[expert]);
#end
    }
    barrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let key = shmem.keys[expert];
        var rank = 0u;
        for (var other = 0u; other < EXPERTS; other++) {
            rank += u32(shmem.keys[other] > key || (shmem.keys[other] == key && other < expert));
        }
        if rank < K { shmem.chosen[rank] = expert; }
    }
#end
    barrier();

    for (var c = thread; c < K; c += THREADS) {
        var sum = 0.0;
#if NORMALISE
        // A softmax's denominator cancels out here.
        for (var i = 0u; i < K; i++) {
            sum += score(shmem.chosen[i]);
        }
#elif SOFTMAX
        for (var expert = 0u; expert < EXPERTS; expert++) {
            sum += score(expert);
        }
#else
        sum = 1.0;
#end
        let at = scalar_at(p.choices, row) + c;
        choices[at] = shmem.chosen[c];
        choices[at + p.choices.y / 2u] = bitcast<u32>(p.route_scale * score(shmem.chosen[c]) / (sum + 1e-20));
    }
}
