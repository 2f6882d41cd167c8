// The KV compressor: pools each `ratio` positions into one entry of the compressed KV cache.
//
// Every row's values and gates go into the ring buffer `pending`. A row that ends a group of `ratio` positions also writes
// entry = rope(norm(Σ softmax(gates + ape) * values)),
// over the last BLOCKS groups. Each channel has its own softmax over the positions, and `ape` is an absolute position
// embedding. With SHOWN, the entry before RoPE is also written to `shown`.
//
// One workgroup per row, one thread per vector of the entry. Positions of this step are read from the inputs, never from the
// ring buffer, so no workgroup waits for another.
#variant subgroup needs=subgroups SUBGROUPS=1
#variant fallback on=request THREADS=256
#variant baseline

#default THREADS (COLUMNS + 31) / 32 * 32
#define WIDTH BLOCKS * COLUMNS
#define WRITES 1
#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/rope.wgsl"
#include "lib/stored.wgsl"
#include "lib/view.wgsl"

struct Params {
    values: View, gates: View, pending: Cache, entries: Cache, rope: u32, eps: f32,
#if SHOWN
    shown: View,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> values: array<vec4f>;                // [rows, 4 * WIDTH]
@group(0) @binding(auto) var<storage> gates: array<vec4f>;                 // [rows, 4 * WIDTH]
@group(0) @binding(auto) var<storage> weight: array<vec4f>;                // [4 * COLUMNS]
@group(0) @binding(auto) var<storage, read_write> pending: array<vec4f>;   // rows of values, then gates
#if APE
@group(0) @binding(auto) var<storage> ape: array<vec4f>;                   // [ratio, 4 * WIDTH]
#end
#if SHOWN
@group(0) @binding(auto) var<storage, read_write> shown: array<vec4f>;     // [rows, 4 * COLUMNS]
#end

fn show(row: u32, column: u32, value: vec4f) {
#if SHOWN
    if column < COLUMNS { shown[vector_at(p.shown, row) + column] = value; }
#end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let row = step_row(group.y);
    let pending_at = ring_at(p.pending, row, row.position).y;
    for (var c = thread.index; c < WIDTH; c += THREADS) {
        pending[pending_at + c] = values[vector_at(p.values, group.y) + c];
        pending[pending_at + WIDTH + c] = gates[vector_at(p.gates, group.y) + c];
    }
    let ratio = p.entries.z;
    let end = row.position + 1u;
    if end % ratio != 0u {
        show(group.y, thread.index, vec4f());
        return;
    }

    let column = min(thread.index, COLUMNS - 1u);
    var peak = vec4f(MASKED);
    var total = vec4f();
    var pooled = vec4f();
    for (var back = 0u; back < min(end, BLOCKS * ratio); back++) {
        let position = row.position - back;
        // With overlap, the row's own group gives the last channels, and the group before it the first.
        let c = column + select(0u, WIDTH - COLUMNS, back < ratio);
        var value: vec4f;
        var gate: vec4f;
        if back <= row.preceding {
            value = values[vector_at(p.values, group.y - back) + c];
            gate = gates[vector_at(p.gates, group.y - back) + c];
        } else {
            let at = ring_at(p.pending, row, position).y;
            value = pending[at + c];
            gate = pending[at + WIDTH + c];
        }
#if APE
        gate += ape[position % ratio * WIDTH + c];
#end
        let new_peak = max(peak, gate);
        let rescale = exp(peak - new_peak);
        let gate_weight = exp(gate - new_peak);
        peak = new_peak;
        total = fma(total, rescale, gate_weight);
        pooled = fma(pooled, rescale, gate_weight * value);
    }
    pooled /= total;

    let squares = select(vec4f(), pooled * pooled, thread.index < COLUMNS);
    let scale = inverse_rms(dot(workgroup_sum(thread, squares), vec4f(1.0)), 4u * COLUMNS, p.eps);
    let normed = pooled * scale * weight[column];
    show(group.y, thread.index, normed);
    store_head(paged_at(p.entries, row, end / ratio - 1u), thread.index, rotate(row, p.rope, column, normed, normed, 1.0));
}
