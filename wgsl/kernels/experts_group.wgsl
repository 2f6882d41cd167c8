// Prepares the grouped GEMM of MoE prefill: sorts the prefill rows' routing choices by expert, and cuts each expert's
// choices into batches of `batch_rows`. Choice c of a row has the number row * k + c.
//
// One workgroup does a counting sort. The order within an expert depends on scheduling; no result depends on it.
#variant fallback on=request THREADS=32
#variant baseline THREADS=256

#include "lib/barrier.wgsl"
#include "lib/scan.wgsl"
#include "lib/span.wgsl"
#include "lib/view.wgsl"
#define SHARE (EXPERTS + THREADS - 1) / THREADS

struct Params { choices: View, groups: View, k: u32, batch_rows: u32, max_batches: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> choices: array<u32>;  // [rows, k]
// The number of batches; [max_batches] of (expert, where its choices start, how many); then the sorted choices.
@group(0) @binding(auto) var<storage, read_write> groups: array<u32>;

// For each expert: at first the number of its choices, later where in `groups` its next choice goes.
#shared cursors: array<atomic<u32>, THREADS * SHARE>

fn expert_of(choice: u32) -> u32 {
    return choices[scalar_at(p.choices, choice / p.k) + choice % p.k];
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let total = counts[PROMPT_ROWS] * p.k;
    let first_expert = thread * SHARE;
#unroll i < SHARE
    atomicStore(&shmem.cursors[first_expert + i], 0u);
#end
    barrier();
    for (var choice = thread; choice < total; choice += THREADS) {
        atomicAdd(&shmem.cursors[expert_of(choice)], 1u);
    }
    barrier();

    var thread_totals = vec2u();  // choices and batches
#unroll i < SHARE
    let count = atomicLoad(&shmem.cursors[first_expert + i]);
    thread_totals += vec2u(count, (count + p.batch_rows - 1u) / p.batch_rows);
#end
    let before = sum_before(thread, thread_totals);
    var start = p.groups.x + 1u + 3u * p.max_batches + before.x;
    var batch = p.groups.x + 1u + 3u * before.y;
    for (var expert = first_expert; expert < first_expert + SHARE; expert++) {
        let count = atomicExchange(&shmem.cursors[expert], start);
        for (var done = 0u; done < count; done += p.batch_rows) {
            groups[batch] = expert;
            groups[batch + 1u] = start + done;
            groups[batch + 2u] = min(p.batch_rows, count - done);
            batch += 3u;
        }
        start += count;
    }
    if thread == THREADS - 1u { groups[p.groups.x] = before.y + thread_totals.y; }
    barrier();

    for (var choice = thread; choice < total; choice += THREADS) {
        groups[atomicAdd(&shmem.cursors[expert_of(choice)], 1u)] = choice;
    }
}
