// Top-k for sparse attention: the k best-scored entries of a tile, together with those CARRIED over from earlier tiles. They
// come out in ascending order of id, and ties go to the lower id. One workgroup per row, which runs `lib/select.wgsl`.
//
// A long tile takes two dispatches. At LEVEL 1, workgroup x lists the k best of one slice; LEVEL 2 picks from those lists.
// With BLOCK, the choice is among blocks of BLOCK entries, and `first`, `count` and `slice` count blocks.
#variant fallback on=request THREADS=32
#variant baseline THREADS=256

#include "lib/candidates.wgsl"
#include "lib/select.wgsl"
#include "lib/step.wgsl"
#include "lib/view.wgsl"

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

// A workgroup's items: first `carried` ones from earlier tiles, then `count` of this tile's from `start` on. They ascend by
// id. Its results go to the row of `out` from `first_result` on.
struct List { row: u32, visible: u32, carried: u32, start: u32, count: u32, first_result: u32 }

fn list_of(group: vec3u) -> List {
    var visible = places(step_row(group.y).visible / p.ratio);
#if BLOCK
    visible = (visible + BLOCK - 1u) / BLOCK;
#end
    let carried = CARRIED * min(min(visible, p.first), p.k);
    let count = min(visible - min(visible, p.first), p.count);
#if LEVEL == 1
    let start = min(group.x * p.slice, count);
    return List(group.y, visible, carried, start, min(count - start, p.slice), group.x * p.k);
#elif LEVEL == 2
    return List(group.y, visible, carried, 0u, count / p.slice * p.k + min(count % p.slice, p.k), 0u);
#else
    return List(group.y, visible, carried, 0u, count, 0u);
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

fn keep(list: List, index: u32, entry: Item) {
    let at = scalar_at(p.out, list.row) + list.first_result + index;
    out[at] = entry.id;
    out[at + p.out.y / 2u] = bitcast<u32>(entry.score);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let list = list_of(group);
    select_best(list, list.carried + list.count, p.k, thread);
}
