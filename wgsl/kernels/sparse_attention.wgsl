// y = Σ softmax(q · key / sqrt(d)) * value, over the row's window, its entries and a sink, as one streaming softmax.
//
// A workgroup takes HEADS heads of one row, which share each key that it loads; a vector's lanes stand for them.
// Keys come in tiles of THREADS, cut by their place in the row's list and never by where they are stored. For each
// tile a thread first scores one key, then adds up one vector of the values.
#variant subgroup needs=subgroups SUBGROUPS=1
#variant baseline

#define THREADS 128
// Narrow heads leave threads over, so several teams share a tile's values.
#define TEAMS THREADS / COLUMNS
#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/rope.wgsl"
#include "lib/span.wgsl"
#include "lib/stored.wgsl"
#include "lib/view.wgsl"

struct Params {
    q: View, y: View, span: u32, rope: u32, eps: f32,
    sharing: u32,       // query heads for each key
    value_column: u32,
#if WINDOW
    window: Cache,
#end
#if ENTRIES
    entries: Cache,
#end
#if CHOSEN
    chosen: View, k: u32,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> q: array<vec4f>;              // [rows, heads, 4 * COLUMNS]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // as q
#if CHOSEN
@group(0) @binding(auto) var<storage> chosen: array<u32>;           // [rows, k]
#end
#if SINKS
@group(0) @binding(auto) var<storage> sinks: array<f32>;            // [heads]
#end

var<workgroup> staged: array<vec4f, HEADS * THREADS>;  // the queries; at the end, each thread's sums
var<workgroup> weights: array<vec4f, THREADS>;         // the tile's, relative to the peak
var<workgroup> places: array<Spot, THREADS>;           // where the tile's keys lie

// The lengths of the row's two lists: window positions and entries.
fn list_lengths(row: Row) -> vec2u {
    var lengths = vec2u();
#if WINDOW
    lengths.x = min(row.position + 1u, p.window.w) + row.visible - row.position - 1u;
#end
#if ENTRIES
    lengths.y = visible_entries(p.entries, row);
#end
#if CHOSEN
    lengths.y = min(lengths.y, p.k);
#end
    return lengths;
}

// The window's ring is the first bank, and the entries' follow it.
fn locate(row: Row, index: u32, in_window: bool, item: u32) -> Spot {
#if WINDOW
    if in_window { return ring_at(p.window, row, row.visible - list_lengths(row).x + item); }
#end
#if CHOSEN
    return paged_at(p.entries, row, chosen[scalar_at(p.chosen, index) + item]) + Spot(WINDOW, 0u);
#elif ENTRIES
    return paged_at(p.entries, row, item) + Spot(WINDOW, 0u);
#else
    return Spot();
#end
}

// Rotates the heads from `first` on into `staged`, and returns the factor of each one's logits.
fn stage_queries(thread: Thread, row: Row, first: u32) -> vec4f {
    var squares = vec4f();
    let column = thread.index;
    if column < COLUMNS {
#unroll h < HEADS
        let own = q[first + h * COLUMNS + column];
        squares[h] = dot(own, own);
        staged[h * COLUMNS + column] = rotate(row, p.rope, column, own, q[first + h * COLUMNS + partner(column)], 1.0);
#end
    }
    workgroupBarrier();
    const DIM = f32(4u * COLUMNS);
#if NORMED
    return inverseSqrt(workgroup_sum(thread, squares) / DIM + p.eps) * inverseSqrt(DIM);
#else
    return vec4f(inverseSqrt(DIM));
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let index = first_row(p.span) + group.y;
    let row = step_row(index);
    let head = group.x * HEADS;
    let factor = stage_queries(thread, row, vector_at(p.q, index) + head * COLUMNS);
    let column = thread.index % COLUMNS;
    let team = thread.index / COLUMNS;

    var peak = vec4f(MASKED);  // the largest logit so far
    var total = vec4f();       // this thread's weights
    var sums: array<vec4f, HEADS>;
#if SINKS
#unroll h < HEADS
    peak[h] = sinks[head + h];
#end
    total = vec4f(f32(thread.index == 0u));
#end

    let lengths = list_lengths(row);
    let tiles = (lengths + THREADS - 1u) / THREADS;
    for (var tile = 0u; tile < tiles.x + tiles.y; tile++) {
        let in_window = tile < tiles.x;
        let first = select(tile - tiles.x, tile, in_window) * THREADS;
        let count = min(THREADS, select(lengths.y, lengths.x, in_window) - first);

        var logits = vec4f(MASKED);
        if thread.index < count {
            let key = locate(row, index, in_window, first + thread.index) + Spot(0u, head / p.sharing * COLUMNS);
            places[thread.index] = key;
            var dots = vec4f();
            for (var c = 0u; c < COLUMNS; c++) {
                let k = load_vector(key, c);
#unroll h < HEADS
                dots[h] += dot(staged[h * COLUMNS + c], k);
#end
            }
            logits = dots * factor;
        }
        let higher = max(peak, workgroup_max(thread, logits));
        let fade = exp(peak - higher);
        let weight = exp(logits - higher);
        peak = higher;
        total = fma(total, fade, weight);
        weights[thread.index] = weight;
        workgroupBarrier();

#unroll h < HEADS
        sums[h] *= fade[h];
#end
        for (var i = team; i < count && team < TEAMS; i += TEAMS) {
            let value = load_vector(places[i], p.value_column / 4u + column);
            let shares = weights[i];
#unroll h < HEADS
            sums[h] = fma(vec4f(shares[h]), value, sums[h]);
#end
        }
        workgroupBarrier();
    }

    total = workgroup_sum(thread, total);
#if TEAMS > 1
#unroll h < HEADS
    staged[h * THREADS + thread.index] = sums[h];
#end
    workgroupBarrier();
#end
    if team > 0u { return; }
#unroll h < HEADS
    var result = sums[h];
    for (var other = 1u; other < TEAMS; other++) {
        result += staged[h * THREADS + other * COLUMNS + column];
    }
    result /= total[h];
#if TURN_BACK
    result = rotate(row, p.rope, column, result, result, -1.0);
#end
    y[vector_at(p.y, index) + (head + h) * COLUMNS + column] = result;
#end
}
