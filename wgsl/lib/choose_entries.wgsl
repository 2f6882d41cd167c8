// The indexer's top-k as the first part of `split_attention`, for a step of one row.
//
// `top_k` would be a single workgroup, with the rest of the device idle. Here every workgroup of the attention makes the same
// selection side by side, of SELECTS entries, which saves that dispatch. The kernel's parameters need the views `scores` and
// `chosen`, and the number of entries that are `scored`.
#include "lib/select.wgsl"

@group(0) @binding(auto) var<storage> scores: array<f32>;              // [rows, scored]
@group(0) @binding(auto) var<storage, read_write> chosen: array<u32>;  // [rows, k ids, padding, k scores]

#shared chosen_ids: array<u32, SELECTS>

// A row's scores. One workgroup also writes the results of `top_k`, for any later layer that shares them.
struct List { row: u32, writes_results: bool }

fn item(list: List, i: u32) -> Item {
    return Item(i, scores[scalar_at(p.scores, list.row) + i]);
}

fn keep(list: List, index: u32, entry: Item) {
    shmem.chosen_ids[index] = entry.id;
    if list.writes_results {
        let at = scalar_at(p.chosen, list.row) + index;
        chosen[at] = entry.id;
        chosen[at + p.chosen.y / 2u] = bitcast<u32>(entry.score);
    }
}

// Fills `shmem.chosen_ids`. Call it in uniform control flow.
fn choose_entries(row: u32, writes_results: bool, thread: u32) {
    select_best(List(row, writes_results), min(visible_entries(p.entries, step_row(row)), p.scored), SELECTS, thread);
    barrier();
}
