// Exclusive prefix sums over a workgroup of THREADS, a multiple of 16, for two values at a time. Call it in uniform control
// flow.
#default THREADS 256
#include "lib/barrier.wgsl"

#shared scanned: array<vec2u, THREADS>
#shared group_sums: array<vec2u, THREADS / 16u>  // the sum of each 16 threads

// The sum of the values of the threads before this one.
fn sum_before(thread: u32, value: vec2u) -> vec2u {
    shmem.scanned[thread] = value;
    barrier();
    if thread < THREADS / 16u {
        var running = vec2u();
        for (var i = 16u * thread; i < 16u * thread + 16u; i++) {
            let next = running + shmem.scanned[i];
            shmem.scanned[i] = running;
            running = next;
        }
        shmem.group_sums[thread] = running;
    }
    barrier();
    var sum = shmem.scanned[thread];
    for (var i = 0u; i < thread / 16u; i++) {
        sum += shmem.group_sums[i];
    }
    return sum;
}
