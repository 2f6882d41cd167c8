// KV compressors, each of which pools every `ratio` positions into one entry of its compressed KV cache.
//
// Every row's values and gates go into the ring buffer `pending`. A row that ends a group of `ratio` positions also writes
// entry = rope(norm(Σ softmax(gates + ape) * values)),
// over the last BLOCKS groups. Each channel has its own softmax over the positions, and `ape` is an absolute position
// embedding. With SHOWN, the entry before RoPE is also written to `shown`.
//
// One workgroup per row, one thread per vector of the entry. Positions of this step are read from the inputs, never from the
// ring buffer, so no workgroup waits for another.
//
// WGSL cannot index bindings, so each of the COMPRESSORS has its own, and its own defines, parameters and function, all with
// its number at the end. Its entries have ENTRY_COLUMNS vectors, and lie in the banks from FIRST_BANK on. Only entries in F32
// or F16 may be narrower than COLUMNS.
#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/rope.wgsl"
#include "lib/stored.wgsl"
#include "lib/view.wgsl"

#if SHOWN
@group(0) @binding(auto) var<storage, read_write> shown: array<vec4f>;         // [rows, 4 * COLUMNS]
#end

fn show(row: u32, column: u32, value: vec4f) {
#if SHOWN
    if column < COLUMNS { shown[vector_at(p.shown, row) + column] = value; }
#end
}

#repeat n < COMPRESSORS
@group(0) @binding(auto) var<storage> values${n}: array<vec4f>;                // [rows, 4 * WIDTH]
@group(0) @binding(auto) var<storage> gates${n}: array<vec4f>;                 // [rows, 4 * WIDTH]
@group(0) @binding(auto) var<storage> weight${n}: array<vec4f>;                // [4 * ENTRY_COLUMNS]
@group(0) @binding(auto) var<storage, read_write> pending${n}: array<vec4f>;   // rows of values, then gates
#if APE
@group(0) @binding(auto) var<storage> ape${n}: array<vec4f>;                   // [ratio, 4 * WIDTH]
#end

fn compress${n}(index: u32, thread: Thread) {
    const BLOCKS = ${BLOCKS${n}}u;
    const ENTRY_COLUMNS = ${ENTRY_COLUMNS${n}}u;
    const WIDTH = BLOCKS * ENTRY_COLUMNS;
    let row = step_row(index);
    let pending_at = ring_at(p.pending${n}, row, row.position).y;
    for (var c = thread.index; c < WIDTH; c += THREADS) {
        pending${n}[pending_at + c] = values${n}[vector_at(p.values${n}, index) + c];
        pending${n}[pending_at + WIDTH + c] = gates${n}[vector_at(p.gates${n}, index) + c];
    }
    let ratio = p.entries${n}.z;
    let end = row.position + 1u;
    if end % ratio != 0u {
        show(index, thread.index, vec4f());
        return;
    }

    let column = min(thread.index, ENTRY_COLUMNS - 1u);
    var peak = vec4f(MASKED);
    var total = vec4f();
    var pooled = vec4f();
    for (var back = 0u; back < min(end, BLOCKS * ratio); back++) {
        let position = row.position - back;
        // With overlap, the row's own group gives the last channels, and the group before it the first.
        let c = column + select(0u, WIDTH - ENTRY_COLUMNS, back < ratio);
        var value: vec4f;
        var gate: vec4f;
        if back <= row.preceding {
            value = values${n}[vector_at(p.values${n}, index - back) + c];
            gate = gates${n}[vector_at(p.gates${n}, index - back) + c];
        } else {
            let at = ring_at(p.pending${n}, row, position).y;
            value = pending${n}[at + c];
            gate = pending${n}[at + WIDTH + c];
        }
#if APE
        gate += ape${n}[position % ratio * WIDTH + c];
#end
        let new_peak = max(peak, gate);
        let rescale = exp(peak - new_peak);
        let gate_weight = exp(gate - new_peak);
        peak = new_peak;
        total = fma(total, rescale, gate_weight);
        pooled = fma(pooled, rescale, gate_weight * value);
    }
    pooled /= total;

    let has_column = thread.index < ENTRY_COLUMNS;
    let squares = select(vec4f(), pooled * pooled, has_column);
    let scale = inverse_rms(dot(workgroup_sum(thread, squares), vec4f(1.0)), 4u * ENTRY_COLUMNS, p.eps${n});
    let normed = pooled * scale * weight${n}[column];
    show(index, thread.index, normed);
    // The RoPE dimensions are the last of an entry, however wide it is.
    let entry = rotate(row, p.rope${n}, column + COLUMNS - ENTRY_COLUMNS, normed, normed, 1.0);
    let spot = paged_at(p.entries${n}, row, end / ratio - 1u) + Spot(${FIRST_BANK${n}}u, 0u);
    store_head(spot, select(COLUMNS, thread.index, has_column), entry);
}
#end
