// Sums and maxima over a workgroup of THREADS, four at a time, in a fixed order. Every thread gets the result.
// Call them in uniform control flow, and do not count on them as barriers.
#default SUBGROUPS 0
#include "lib/barrier.wgsl"

struct Thread {
    @builtin(local_invocation_index) index: u32,
#if SUBGROUPS
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
#end
}

fn workgroup_sum(thread: Thread, value: vec4f) -> vec4f {
    return reduce(thread, value, false);
}

fn workgroup_max(thread: Thread, value: vec4f) -> vec4f {
    return reduce(thread, value, true);
}

fn combine(a: vec4f, b: vec4f, maximum: bool) -> vec4f {
    return select(a + b, max(a, b), maximum);
}

#if SUBGROUPS
// Any subgroup width works; none is below 4.
#shared partials: array<vec4f, THREADS / 4u>

fn reduce(thread: Thread, value: vec4f, maximum: bool) -> vec4f {
    var total: vec4f;
    if maximum { total = subgroupMax(value); } else { total = subgroupAdd(value); }

    // A lone subgroup cannot return here, since to Tint no member of `thread` is uniform. Its barriers wait for nobody.
    let are_several = thread.subgroups > 1u;
    if are_several && thread.lane == 0u { shmem.partials[thread.subgroup] = total; }
    barrier();
    if are_several { total = shmem.partials[0]; }
    for (var i = 1u; i < thread.subgroups; i++) {
        total = combine(total, shmem.partials[i], maximum);
    }
    barrier();
    return total;
}
#else
// Two levels and two barriers, where a tree would take one for each halving.
#shared terms: array<vec4f, THREADS>
#shared partials: array<vec4f, 8>

fn reduce(thread: Thread, value: vec4f, maximum: bool) -> vec4f {
    shmem.terms[thread.index] = value;
    barrier();
    if thread.index < 8u {
        var partial = value;
        for (var i = thread.index + 8u; i < THREADS; i += 8u) {
            partial = combine(partial, shmem.terms[i], maximum);
        }
        shmem.partials[thread.index] = partial;
    }
    barrier();
    var total = shmem.partials[0];
#unroll i < 7
    total = combine(total, shmem.partials[i + 1u], maximum);
#end
    return total;
}
#end
