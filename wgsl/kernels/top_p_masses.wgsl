// Top-p (nucleus) sampling without a sort: for each of the PIVOTS best tokens that `shortlist` has listed, sums the probability
// of all tokens with a larger logit. The host tells from that sum whether the token is in the nucleus.
//
// One workgroup per pivot and row. It finds its pivot by rank, as `route` finds an expert, and then reads the whole row.
#variant fallback on=request THREADS=32
#variant baseline THREADS=256

#define CONTENDERS SLICES * PIVOT_DEPTH
#include "lib/barrier.wgsl"
#include "lib/reduce.wgsl"
#include "lib/shortlist.wgsl"

struct Params { logits: View, out: View, tie: f32 }
@group(0) @binding(auto) var<uniform> p: Params;

#shared keys: array<u32, CONTENDERS>
#shared pivot: f32

// Where a contender is among a row's listed tokens.
fn place_of(contender: u32) -> u32 {
    return contender / PIVOT_DEPTH * LENGTH + contender % PIVOT_DEPTH;
}

// The logit of the contender with this rank, in the row of `out` that starts at `at`.
fn find_pivot(at: u32, wanted_rank: u32, thread: u32) -> f32 {
    for (var c = thread; c < CONTENDERS; c += THREADS) {
        shmem.keys[c] = out[at + place_of(c)];
    }
    barrier();
    for (var c = thread; c < CONTENDERS; c += THREADS) {
        let key = shmem.keys[c];
        var rank = 0u;
        for (var other = 0u; other < CONTENDERS; other++) {
            rank += u32(shmem.keys[other] > key || (shmem.keys[other] == key && other < c));
        }
        if rank == wanted_rank { shmem.pivot = bitcast<f32>(out[at + LOGITS_AT + place_of(c)]); }
    }
    barrier();
    return shmem.pivot;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let ranking = ranking_of(group.y);
    if !ranking.needs_masses { return; }
    let at = scalar_at(p.out, group.y);
    let pivot = find_pivot(at, group.x, thread.index);
    var peak = pivot;
    for (var slice = 0u; slice < SLICES; slice++) {
        peak = max(peak, bitcast<f32>(out[at + PEAKS_AT + slice]));
    }

    let octaves = ranking.scale / f32(STEPS_PER_OCTAVE);
    var total = vec4f();
    var above = vec4f();
    var not_below = vec4f();
    for (var vector = thread.index; 4u * vector < VOCABULARY; vector += THREADS) {
        let exists = vec4u(4u * vector) + vec4u(0u, 1u, 2u, 3u) < vec4u(VOCABULARY);
        let four = bitcast<vec4f>(select(vec4u(bitcast<u32>(peak)), logits[vector_at(p.logits, group.y) + vector], exists));
        let weights = select(vec4f(), exp2((four - peak) * octaves), exists);
        let leads = (four - pivot) * octaves;
        total += weights;
        above += select(vec4f(), weights, leads > vec4f(p.tie));
        not_below += select(vec4f(), weights, leads >= vec4f(-p.tie));
    }
    let ones = vec4f(1.0);
    let sums = workgroup_sum(thread, vec4f(dot(total, ones), dot(above, ones), dot(not_below, ones), 0.0));
    if thread.index == 0u {
        out[at + PIVOTS_AT + group.x] = bitcast<u32>(pivot);
        out[at + MASSES_AT + 2u * group.x] = bitcast<u32>(sums.y / sums.x);
        out[at + MASSES_AT + 2u * group.x + 1u] = bitcast<u32>((sums.z - exp2((pivot - peak) * octaves)) / sums.x);
    }
}
