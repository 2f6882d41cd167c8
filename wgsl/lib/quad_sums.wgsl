// Adds up the sums of the QUAD_THREADS neighbouring threads that share each of a mat-vec's QUADS quads, in a fixed order.
// Thread `i` gets the total of quad `i`. Call it in uniform control flow.
#include "lib/reduce.wgsl"

#if QUAD_THREADS == 1
fn quad_sums(thread: Thread, sums: vec4f) -> vec4f {
    return sums;
}
#elif QUADS == 1
fn quad_sums(thread: Thread, sums: vec4f) -> vec4f {
    return workgroup_sum(thread, sums);
}
#else
// A subgroup may span several quads, so these go through workgroup memory: four threads' sums at a time, then the rest.
#shared lane_sums: array<vec4f, THREADS>
#shared partial_sums: array<vec4f, THREADS / 4u>

fn quad_sums(thread: Thread, sums: vec4f) -> vec4f {
    const PARTS = QUAD_THREADS / 4u;
    shmem.lane_sums[thread.index] = sums;
    barrier();
    if thread.index < QUADS * PARTS {
        let first = thread.index / PARTS * QUAD_THREADS + thread.index % PARTS;
        var partial = shmem.lane_sums[first];
#unroll i < 3
        partial += shmem.lane_sums[first + (i + 1u) * PARTS];
#end
        shmem.partial_sums[thread.index] = partial;
    }
    barrier();
    var total = vec4f();
    if thread.index < QUADS {
#unroll i < QUAD_THREADS / 4
        total += shmem.partial_sums[thread.index * PARTS + i];
#end
    }
    return total;
}
#end
