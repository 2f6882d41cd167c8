// What the attention kernels share. `attend_keys.wgsl` and `attend_tiles.wgsl` each define TILE and `attend(job, thread)`,
// which ends by calling `finish`.
//
// A row attends to two lists of keys: its sliding WINDOW, in a ring buffer, and its paged ENTRIES, or only the CHOSEN top k
// or the latest PAGED_WINDOW. Both are cut into *stretches* of STRETCH keys, by index in the list and never by where they are
// stored, so that paging changes no bit. With APPENDED (MLA), keys and queries have RoPE dimensions after the latent. With
// TURN_BACK, the output gets the inverse RoPE, since the values were cached with RoPE applied. With NORMED, queries get an
// RMSNorm, which has a weight if WEIGHTED.
//
// A workgroup's TILE queries have the same keys: they are among the SHARING heads of one row that have one KV head (GQA,
// MQA), or with ACROSS, one head of consecutive rows. Tiled GEMMs pay only where such queries are many.
#include "lib/math.wgsl"
#include "lib/rope.wgsl"
#include "lib/span.wgsl"
#include "lib/stored.wgsl"
#include "lib/view.wgsl"
#default ROWS 1
#define ALIKE SHARING + 63 * ACROSS
#if TILED && ALIKE % ROWS == 0
#include "lib/attend_tiles.wgsl"
#else
#include "lib/attend_keys.wgsl"
#end

struct Params {
    q: View, y: View, rope: u32, eps: f32, logit_scale: f32, heads: u32, value_column: u32,
#if WINDOW
    window: Cache, window_start: u32,
#end
#if ENTRIES
    entries: Cache,
#end
#if PAGED_WINDOW
    paged_window: u32,
#end
#if CHOSEN
    chosen: View, k: u32,
#end
#if APPENDED
    rest: View, rest_width: u32, scale: f32, rest_scale: f32,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> q: array<vec4f>;              // [rows, heads, 4 * COLUMNS]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // as q, or the partials of `merge_attention`
#if CHOSEN
@group(0) @binding(auto) var<storage> chosen: array<u32>;           // [rows, k]
#end
#if APPENDED
@group(0) @binding(auto) var<storage> rest: array<vec4f>;           // [rows, heads, rest_width]; a head ends in its RoPE dimensions
#end
#if WEIGHTED
@group(0) @binding(auto) var<storage> query_weight: array<vec4f>;   // [4 * COLUMNS]
#end
#if SINKS
@group(0) @binding(auto) var<storage> sinks: array<f32>;            // [heads]
#end

// A workgroup's row, its first head, and its first stretch, from which it goes on in steps of SPLITS.
struct Job { index: u32, row: Row, head: u32, split: u32 }

struct Stretch { in_window: bool, first: u32, count: u32 }

// The lengths of the row's two lists of keys: sliding-window positions, and paged entries.
fn list_lengths(row: Row) -> vec2u {
    var lengths = vec2u();
#if WINDOW
    lengths.x = min(row.visible - p.window_start, p.window.w);
#end
#if ENTRIES
    lengths.y = visible_entries(p.entries, row);
#end
#if CHOSEN
    lengths.y = min(lengths.y, p.k);
#elif PAGED_WINDOW
    lengths.y = min(lengths.y, p.paged_window);
#end
    return lengths;
}

// The job's stretch with this index, those of the sliding window first. Past the last one, it is empty.
fn stretch_of(job: Job, index: u32) -> Stretch {
    let lengths = list_lengths(job.row);
    let window_stretches = (lengths.x + STRETCH - 1u) / STRETCH;
    let in_window = index < window_stretches;
    let first = select(index - window_stretches, index, in_window) * STRETCH;
    return Stretch(in_window, first, min(STRETCH, max(select(lengths.y, lengths.x, in_window), first) - first));
}

// Where key i of a stretch lies; an index past its end repeats the last key. The sliding window's ring buffer is the first
// bank, and the entries' banks follow.
fn locate(job: Job, stretch: Stretch, i: u32) -> Spot {
    let item = stretch.first + min(i, stretch.count - 1u);
    let column = job.head / SHARING * COLUMNS;
#if WINDOW
    if stretch.in_window {
        return ring_at(p.window, job.row, job.row.visible - list_lengths(job.row).x + item) + Spot(0u, column);
    }
#end
#if CHOSEN
    return paged_at(p.entries, job.row, chosen[scalar_at(p.chosen, job.index) + item]) + Spot(WINDOW, column);
#elif PAGED_WINDOW
    return paged_at(p.entries, job.row, job.row.visible - list_lengths(job.row).y + item) + Spot(0u, column);
#elif ENTRIES
    return paged_at(p.entries, job.row, item) + Spot(WINDOW, column);
#else
    return Spot(0u, 0u);
#end
}

// The row and the head of the job's query h. Queries past the step's last row, or past the last head that shares these
// keys, repeat that row or head.
fn place(job: Job, h: u32) -> vec2u {
#if ACROSS
    return vec2u(min(job.index + h, counts[PROMPT_ROWS] - 1u), job.head);
#elif SHARING % TILE
    return vec2u(job.index, min(job.head + h, job.head / SHARING * SHARING + SHARING - 1u));
#else
    return vec2u(job.index, job.head + h);
#end
}

// Whether the job's query h only repeats another one, so that its result must not be written.
fn is_padding(job: Job, h: u32) -> bool {
    return any(place(job, h) != vec2u(job.index + ACROSS * h, job.head + (1u - ACROSS) * h));
}

// One vector of the query that starts at `at`, times its norm's weight.
fn weighted_query(at: u32, column: u32) -> vec4f {
#if WEIGHTED
    return q[at + column] * query_weight[column];
#else
    return q[at + column];
#end
}

// One vector of the job's query h, with RoPE applied. The norm's factor goes onto the logits instead.
fn query(job: Job, h: u32, column: u32) -> vec4f {
    let row_and_head = place(job, h);
    let at = vector_at(p.q, row_and_head.x) + row_and_head.y * COLUMNS;
#if APPENDED
    if column < COLUMNS { return p.scale * q[at + column]; }
    let rope_part = rest[vector_at(p.rest, row_and_head.x) + (row_and_head.y + 1u) * p.rest_width / 4u + column - KEY_COLUMNS];
    return p.rest_scale * rotate(job.row, p.rope, column, rope_part, rope_part, 1.0);
#elif ACROSS
    return rotate(step_row(row_and_head.x), p.rope, column, weighted_query(at, column), weighted_query(at, partner(column)), 1.0);
#else
    return rotate(job.row, p.rope, column, weighted_query(at, column), weighted_query(at, partner(column)), 1.0);
#end
}

// One vector's part of the sum of squares in the norm of query h. `rotated` is what `query` gave for that vector, which
// serves unless there is a weight, since RoPE keeps lengths.
fn query_squares(job: Job, h: u32, column: u32, rotated: vec4f) -> f32 {
#if WEIGHTED
    let row_and_head = place(job, h);
    let plain = q[vector_at(p.q, row_and_head.x) + row_and_head.y * COLUMNS + column];
    return dot(plain, plain);
#else
    return dot(rotated, rotated);
#end
}

// What a query's logits are multiplied by, given its sum of squares.
fn logit_factor(squares: f32) -> f32 {
    let norm = select(1.0, inverse_rms(squares, 4u * COLUMNS, p.eps), NORMED == 1u);
    return p.logit_scale * (norm * select(inverseSqrt(f32(4u * COLUMNS)), 1.0, APPENDED == 1u));
}

// The initial state of an online softmax: the largest logit so far, and the sum of weights relative to that. The attention
// sink goes into the first split.
fn first_softmax(job: Job, h: u32) -> vec2f {
#if SINKS
    if job.split == 0u { return vec2f(sinks[place(job, h).y], 1.0); }
#end
    return vec2f(MASKED, 0.0);
}

// Writes one vector of the result of query h. With splits, it writes the unnormalised sum and the softmax state.
fn finish(job: Job, h: u32, column: u32, sum: vec4f, softmax: vec2f) {
    if is_padding(job, h) { return; }
#if SPLITS > 1
    let row = vector_at(p.y, job.index - first_row(OUTPUT_ROWS));
    let at = row + (job.split * p.heads + job.head + h) * (COLUMNS + 1u);
    y[at + column] = sum;
    if column == 0u { y[at + COLUMNS] = softmax.xyxy; }
#else
    var result = sum / softmax.y;
#if TURN_BACK
    result = rotate(job.row, p.rope, column, result, result, -1.0);
#end
    let row_and_head = place(job, h);
    y[vector_at(p.y, row_and_head.x) + row_and_head.y * COLUMNS + column] = result;
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
#if ACROSS
    attend(Job(group.y * TILE, step_row(group.y * TILE), group.x, 0u), thread);
#else
    let index = first_row(u32(SPLITS > 1u)) + group.y;
    // Each KV head's queries take whole tiles.
    const PADDED = (SHARING + TILE - 1u) / TILE * TILE;
    let padded_heads = p.heads / SHARING * PADDED;
    let first = group.x * TILE % padded_heads;
    attend(Job(index, step_row(index), first / PADDED * SHARING + first % PADDED, group.x * TILE / padded_heads), thread);
#end
}
