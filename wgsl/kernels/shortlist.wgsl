// Sampling: lists the LENGTH tokens of each slice of the vocabulary with the highest `scale * logit + noise`, and finds the
// slice's largest logit. Slice s has every SLICES-th vector of a row, from the s-th on.
//
// One workgroup per slice and row. A thread keeps the keys of VECTORS vectors in registers, and each round finds the largest
// key below that of the round before. Threads combine only integers, so the result does not depend on scheduling.
#variant fallback on=request THREADS=64
#variant baseline THREADS=128

#define VECTORS (VOCABULARY + 4 * SLICES * THREADS - 1) / (4 * SLICES * THREADS)
#include "lib/barrier.wgsl"
#include "lib/math.wgsl"
#include "lib/shortlist.wgsl"
#include "lib/splitmix.wgsl"

struct Params { logits: View, out: View }
@group(0) @binding(auto) var<uniform> p: Params;

#shared listed: array<atomic<u32>, LENGTH>
#shared peak: atomic<u32>  // a sort key

const INDEX_MASK = (1u << INDEX_BITS) - 1u;
const INFINITY_BITS = 0x7f800000u;

// The bits of a logit, or of infinity if it is not finite.
fn finite_or_infinity(bits: u32) -> u32 {
    return select(bits, INFINITY_BITS, (bits & INFINITY_BITS) == INFINITY_BITS);
}

// `state` is the state of the row's noise generator.
fn score(ranking: Ranking, state: vec2u, id: u32, bits: u32) -> u32 {
    var scaled = i32(LIMIT);
    if bits != INFINITY_BITS { scaled = i32(clamp(bitcast<f32>(bits) * ranking.scale, -f32(LIMIT), f32(LIMIT))); }
    var noise = 0u;
    if ranking.has_noise {
        let complement = f32(~splitmix(state, id).y >> 8u);
        noise = STEPS_PER_OCTAVE * (127u + 24u) - (bitcast<u32>(complement) >> 20u);
    }
    return u32(scaled + i32(LIMIT)) + noise;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    if thread < LENGTH { atomicStore(&shmem.listed[thread], 0u); }
    if thread == 0u { atomicStore(&shmem.peak, 0u); }
    let ranking = ranking_of(group.y);
    let state = splitmix(ranking.seed, 0u);
    let row = vector_at(p.logits, group.y);

    // Past the vocabulary's end, keys are 0.
    var keys = array<vec4u, VECTORS>();
    var peak = 0u;
#unroll v < VECTORS
    let place = v * THREADS + thread;
    let vector = place * SLICES + group.x;
    let four = logits[row + min(vector, (VOCABULARY - 1u) / 4u)];
#unroll i < 4
    if 4u * vector + i < VOCABULARY {
        let bits = finite_or_infinity(four[i]);
        keys[v][i] = (score(ranking, state, 4u * vector + i, bits) << INDEX_BITS) | (INDEX_MASK - 4u * place - i);
        peak = max(peak, sort_key_of_bits(bits));
    }
#end
#end
    barrier();
    atomicMax(&shmem.peak, peak);

    var previous = 0xffffffffu;
    for (var rank = 0u; rank < LENGTH; rank++) {
        var best = vec4u();
#unroll v < VECTORS
        best = max(best, select(vec4u(), keys[v], keys[v] < vec4u(previous)));
#end
        atomicMax(&shmem.listed[rank], max(max(best.x, best.y), max(best.z, best.w)));
        barrier();
        previous = atomicLoad(&shmem.listed[rank]);
    }

    let at = scalar_at(p.out, group.y);
    if thread < LENGTH {
        let key = atomicLoad(&shmem.listed[thread]);
        let index = ~key & INDEX_MASK;
        out[at + group.x * LENGTH + thread] = key;
        out[at + LOGITS_AT + group.x * LENGTH + thread] = finite_or_infinity(logits[row + index / 4u * SLICES + group.x][index % 4u]);
    }
    if thread == 0u { out[at + PEAKS_AT + group.x] = bits_of_sort_key(atomicLoad(&shmem.peak)); }
}
