// score[e] = Σ weights[h] * max(0, rope(q[h]) · key[e]) / sqrt(heads * d), for the visible entries of a tile.
// One thread per entry. The workgroup brings BATCH query heads at a time into workgroup memory, rotating them on
// the way, so that a key is loaded once for each batch.
#variant baseline

#define TILE 128
#if COLUMNS > 32
#define BATCH 4
#else
#define BATCH 16
#end
#include "lib/rope.wgsl"
#include "lib/stored.wgsl"
#include "lib/view.wgsl"

struct Params { q: View, weights: View, scores: View, keys: Cache, rope: u32, heads: u32, first: u32, count: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> q: array<vec4f>;                 // [rows, heads, 4 * COLUMNS]
@group(0) @binding(auto) var<storage> weights: array<f32>;             // [rows, heads]
@group(0) @binding(auto) var<storage, read_write> scores: array<f32>;  // [rows, count]

var<workgroup> queries: array<vec4f, BATCH * COLUMNS>;

@compute @workgroup_size(TILE)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = step_row(group.y);
    let end = min(visible_entries(p.keys, row), p.first + p.count);
    if p.first + group.x * TILE >= end { return; }
    let entry = p.first + group.x * TILE + thread;
    let key = paged_at(p.keys, row, min(entry, end - 1u));

    var score = 0.0;
    for (var done = 0u; done < p.heads; done += BATCH) {
        for (var i = thread; i < BATCH * COLUMNS; i += TILE) {
            let head = vector_at(p.q, group.y) + min(done + i / COLUMNS, p.heads - 1u) * COLUMNS;
            let column = i % COLUMNS;
            queries[i] = rotate(row, p.rope, column, q[head + column], q[head + partner(column)], 1.0);
        }
        workgroupBarrier();
        if entry < end {
            var dots: array<f32, BATCH>;
#unroll h < BATCH
            dots[h] = 0.0;
#end
            for (var column = 0u; column < COLUMNS; column++) {
                let k = load_vector(key, column);
#unroll h < BATCH
                dots[h] += dot(queries[h * COLUMNS + column], k);
#end
            }
#unroll h < BATCH
            if done + h < p.heads {
                score = fma(weights[scalar_at(p.weights, group.y) + done + h], max(dots[h], 0.0), score);
            }
#end
        }
        workgroupBarrier();
    }
    if entry < end {
        scores[scalar_at(p.scores, group.y) + entry - p.first] = score * inverseSqrt(f32(p.heads * 4u * COLUMNS));
    }
}
