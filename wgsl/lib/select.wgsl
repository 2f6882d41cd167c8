// Top-k selection by one workgroup. A radix select finds the k-th sort key, a byte at a time, and an ordered compaction keeps what
// is above it and the first of its equals. Only integers are added, so the result depends on neither scheduling nor THREADS.
//
// The kernel declares a `List`, `item(list, i)` to read its items, and `keep(list, index, item)` to take the chosen ones.
#include "lib/barrier.wgsl"
#include "lib/math.wgsl"
#include "lib/scan.wgsl"
// Bins of the histogram that each thread looks after.
#define BINS 256 / THREADS

#shared histogram: array<atomic<u32>, 256>
#shared found: vec2u  // the k-th key's next byte, and how many keys are still needed from under it

struct Item { id: u32, score: f32 }

// Keeps the k best of a list of `total` items, in the list's order. Ties go to the earlier item. Call it in uniform control flow.
fn select_best(list: List, total: u32, k: u32, thread: u32) {
    if total == 0u { return; }
    var threshold = 0u;
    var known_bits = 0u;
    var needed = min(k, total);
    for (var byte = 0u; byte < 4u; byte++) {
        let shift = 24u - 8u * byte;
#unroll b < BINS
        atomicStore(&shmem.histogram[BINS * thread + b], 0u);
#end
        barrier();
        for (var i = thread; i < total; i += THREADS) {
            let key = sort_key(item(list, i).score);
            if (key & known_bits) == threshold { atomicAdd(&shmem.histogram[(key >> shift) & 255u], 1u); }
        }
        barrier();
        // The thread's bins, from the highest byte down.
        let top = 255u - BINS * thread;
        var tallies: array<u32, BINS>;
        var tally = 0u;
#unroll b < BINS
        tallies[b] = atomicLoad(&shmem.histogram[top - b]);
        tally += tallies[b];
#end
        var above = sum_before(thread, vec2u(tally, 0u)).x;
#unroll b < BINS
        if above < needed && needed <= above + tallies[b] { shmem.found = vec2u(top - b, needed - above); }
        above += tallies[b];
#end
        barrier();
        threshold |= shmem.found.x << shift;
        known_bits |= 255u << shift;
        needed = shmem.found.y;
    }

    // Each thread owns consecutive items. It counts keys above the threshold in x, and equal ones in y.
    let items_per_thread = (total + THREADS - 1u) / THREADS;
    let end = min(total, (thread + 1u) * items_per_thread);
    var thread_counts = vec2u();
    for (var i = thread * items_per_thread; i < end; i++) {
        let key = sort_key(item(list, i).score);
        thread_counts += vec2u(vec2(key > threshold, key == threshold));
    }
    var before = sum_before(thread, thread_counts);
    for (var i = thread * items_per_thread; i < end; i++) {
        let entry = item(list, i);
        let key = sort_key(entry.score);
        if key > threshold || (key == threshold && before.y < needed) { keep(list, before.x + min(before.y, needed), entry); }
        before += vec2u(vec2(key > threshold, key == threshold));
    }
}
