// The lightning indexer of sparse attention: scores the compressed entries that a row can see.
// score[e] = Σ weights[h] * max(0, rope(q[h]) · key[e]) / sqrt(heads * d).
// A workgroup takes TILE entries of one row.
#variant matrices16 on=hardware needs=matrices16 TILED=1 SIDE=16
#variant matrices on=hardware needs=matrices TILED=1 SIDE=8
#variant wide on=hardware TILED=1
#variant baseline TILED=0

// The tiled variants need room in workgroup memory for at least 16 queries, each padded to whole tiles.
#default SIDE 0
#define NARROW_COLS (COLUMNS + 7) / 8 * 32
#define QUERY_BYTES NARROW_COLS * (4 - 2 * (SIDE && ROUNDS))
#define STAGING_BYTES 16 * 1024
#define USES_TILES TILED && 16 * QUERY_BYTES <= STAGING_BYTES
#define NATIVE_F16 USES_TILES && SIDE && ROUNDS

#include "lib/candidates.wgsl"
#include "lib/rope.wgsl"
#include "lib/stored.wgsl"
#include "lib/view.wgsl"
#if USES_TILES
#include "lib/score_tiles.wgsl"
#else
#include "lib/score_entries.wgsl"
#end

struct Params {
    q: View, weights: View, scores: View, keys: Cache, rope: u32, first: u32, count: u32,
#if CANDIDATES
    candidates: View, listed: u32,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> q: array<vec4f>;                 // [rows, HEADS, 4 * COLUMNS]
@group(0) @binding(auto) var<storage> weights: array<f32>;             // [rows, HEADS]
@group(0) @binding(auto) var<storage, read_write> scores: array<f32>;  // [rows, count]

// A workgroup's row, and its entries from `first` up to `end`.
struct Job { index: u32, row: Row, first: u32, end: u32 }

// Where the key of the job's entry i lies. An index past the last entry repeats that entry, and `query` does the same for
// heads.
fn key_of(job: Job, i: u32) -> Spot {
    return paged_at(p.keys, job.row, entry_at(job.index, min(job.first + i, job.end - 1u)));
}

fn query(job: Job, head: u32, column: u32) -> vec4f {
    let at = vector_at(p.q, job.index) + min(head, HEADS - 1u) * COLUMNS;
    return rotate(job.row, p.rope, column, q[at + column], q[at + partner(column)], 1.0);
}

fn weight_of(job: Job, head: u32) -> f32 {
    return select(0.0, weights[scalar_at(p.weights, job.index) + min(head, HEADS - 1u)], head < HEADS);
}

// Adds the sum over some heads to the score of the job's entry i. The same thread must add all sums of an entry.
fn add_score(job: Job, i: u32, sum: f32, is_first: bool) {
    let at = scalar_at(p.scores, job.index) + job.first - p.first + i;
    var before = 0.0;
    if !is_first { before = scores[at]; }
    scores[at] = fma(sum, inverseSqrt(f32(HEADS * 4u * COLUMNS)), before);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let row = step_row(group.y);
    let job = Job(group.y, row, p.first + group.x * TILE, min(places(visible_entries(p.keys, row)), p.first + p.count));
    if job.first < job.end { score(job, thread); }
}
