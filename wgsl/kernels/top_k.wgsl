// Top-k for sparse attention: the k best-scored entries of a tile, together with those CARRIED over from earlier tiles. They
// come out in ascending order of id, and ties go to the lower id.
//
// One workgroup per row. A radix select finds the k-th sort key, a byte at a time, and an ordered compaction keeps what is
// above it and the first of its equals. Only integers are added, so the result does not depend on scheduling.
//
// A long tile takes two dispatches. At LEVEL 1, workgroup x lists the k best of one slice; LEVEL 2 picks from those lists.
// With BLOCK, the choice is among blocks of BLOCK entries, and `first`, `count` and `slice` count blocks.
#variant fallback on=request THREADS=32
#variant baseline THREADS=256

#include "lib/barrier.wgsl"
#include "lib/candidates.wgsl"
#include "lib/math.wgsl"
#include "lib/scan.wgsl"
#include "lib/step.wgsl"
#include "lib/view.wgsl"
// Bins of the histogram that each thread looks after.
#define BINS 256 / THREADS

struct Params {
    scores: View, out: View, first: u32, count: u32, ratio: u32, k: u32,
#if CARRIED
    carried_ids: View, carried_scores: View,
#end
#if LEVEL
    slice: u32,
#end
#if LEVEL == 2
    ids: View,
#end
#if CANDIDATES
    candidates: View, listed: u32,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> scores: array<f32>;           // [rows, count]
@group(0) @binding(auto) var<storage, read_write> out: array<u32>;  // [rows, k ids, padding, k scores]
#if CARRIED
@group(0) @binding(auto) var<storage> carried_ids: array<u32>;      // [rows, k]
@group(0) @binding(auto) var<storage> carried_scores: array<f32>;   // [rows, k]
#end
#if LEVEL == 2
@group(0) @binding(auto) var<storage> ids: array<u32>;              // [rows, slices, k], as `scores` then is
#end

#shared histogram: array<atomic<u32>, 256>
#shared found: vec2u  // the k-th key's next byte, and how many keys are still needed from under it

struct Item { id: u32, score: f32 }

// A workgroup's items: first `carried` ones from earlier tiles, then `count` of this tile's from `start` on. They ascend by
// id.
struct List { row: u32, visible: u32, carried: u32, start: u32, count: u32 }

fn list_of(group: vec3u) -> List {
    var visible = places(step_row(group.y).visible / p.ratio);
#if BLOCK
    visible = (visible + BLOCK - 1u) / BLOCK;
#end
    let carried = CARRIED * min(min(visible, p.first), p.k);
    let count = min(visible - min(visible, p.first), p.count);
#if LEVEL == 1
    let start = min(group.x * p.slice, count);
    return List(group.y, visible, carried, start, min(count - start, p.slice));
#elif LEVEL == 2
    return List(group.y, visible, carried, 0u, count / p.slice * p.k + min(count % p.slice, p.k));
#else
    return List(group.y, visible, carried, 0u, count);
#end
}

fn item(list: List, i: u32) -> Item {
    let row = list.row;
#if CARRIED
    if i < list.carried {
        return Item(carried_ids[scalar_at(p.carried_ids, row) + i], carried_scores[scalar_at(p.carried_scores, row) + i]);
    }
#end
    let at = list.start + i - list.carried;
    let tile = scalar_at(p.scores, row);
#if LEVEL == 2
    return Item(ids[scalar_at(p.ids, row) + at], scores[tile + at]);
#elif BLOCK
    // A block scores as its best entry. The newest block, the only one that can be partial, is always kept.
    if p.first + at + 1u == list.visible { return Item(p.first + at, 0x1.fffffep127f); }
    var best = scores[tile + at * BLOCK];
    for (var j = 1u; j < BLOCK; j++) {
        best = max(best, scores[tile + at * BLOCK + j]);
    }
    return Item(p.first + at, best);
#else
    return Item(entry_at(row, p.first + at), scores[tile + at]);
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let list = list_of(group);
    let total = list.carried + list.count;
    if total == 0u { return; }

    var threshold = 0u;
    var known_bits = 0u;
    var needed = min(p.k, total);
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
        if key > threshold || (key == threshold && before.y < needed) {
            let at = scalar_at(p.out, list.row) + group.x * p.k + before.x + min(before.y, needed);
            out[at] = entry.id;
            out[at + p.out.y / 2u] = bitcast<u32>(entry.score);
        }
        before += vec2u(vec2(key > threshold, key == threshold));
    }
}
