// Hyper-connections (mHC), first half of a fold: adds the previous sublayer's output into the residual streams. Then, for
// each slice of TILE values, it computes partial sums of `projection · streams` and of the streams' squares, which
// `fold_streams` adds up. The projection has only MIX rows, so it is the slices that fill the device.
//
// A workgroup takes one slice of ROWS rows. A thread first computes one vector of each row, and then sums one row of the
// projection. It loads BURST runs of weights before it needs the first, since too few threads are at work to hide a load's
// latency.
//
// With EXPERTS, the fold's result goes to a router of so many, and the workgroups after the slices' are the router's.
#variant wide on=hardware WIDE=1 BURST=4|8|2
#variant fallback on=request SOFT_F16=1 BURST=1
#variant baseline BURST=1

#define THREADS TILE / 4
#include "lib/barrier.wgsl"
#include "lib/span.wgsl"
#include "lib/unfold.wgsl"
#include "lib/weights.wgsl"
#if EXPERTS
#include "lib/router_sums.wgsl"
#end

struct Params {
    streams: View, out: View, width: u32, partials: View, span: u32,
#if PREVIOUS
    parts: View, shares: View,
#end
#if CHOICES
    weights: View,
#end
#if EXPERTS
    router_sums: View,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage, read_write> partials: array<f32>;  // [rows, slices, PARTIAL_WORDS]

#shared staged: array<vec4f, ROWS * THREADS>

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let first = group.y * ROWS;
    let rows = min(ROWS, counts[p.span] - first);
#if EXPERTS
    let slices = p.partials.y / PARTIAL_WORDS;
    if group.x >= slices {
        sum_router(group.x - slices, first, first + rows, thread);
        return;
    }
#end
    for (var r = 0u; r < rows; r++) {
        shmem.staged[r * THREADS + thread] = unfold(first + r, group.x * THREADS + thread);
    }
    barrier();

    // Output MIX is the sum of squares. A piece's `y_column` is its first output; others belong to another dispatch.
    for (var output = thread; output <= MIX; output += THREADS) {
        var index = 0u;
        while index + 1u < arrayLength(&table.pieces) && table.pieces[index + 1u].y_column <= output {
            index++;
        }
        let piece = table.pieces[index];
        if output < MIX && output - piece.y_column >= piece.outputs { continue; }
        let row = weight_row(piece.first, min(output - piece.y_column, piece.outputs - 1u));
        var sums = array<vec4f, ROWS>();
        for (var done = 0u; done < TILE / 16u; done += BURST) {
            // Past the end, the streams are 0.
#repeat b < BURST
            let w${b} = decode(row, min(group.x * (TILE / 16u) + done + ${b}u, (row.cols - 1u) / 16u));
#end
            // Unrolled, since an array with a variable index does not stay in registers.
#unroll r < ROWS
            if r == 0u || r < rows {
#repeat b < BURST
#unroll i < 4
                let v = shmem.staged[r * THREADS + 4u * (done + ${b}u) + i];
                sums[r] = fma(select(w${b}.scale * w${b}.values[i], v, output == MIX), v, sums[r]);
#end
#end
            }
#end
        }
#unroll r < ROWS
        if r < rows {
            partials[scalar_at(p.partials, first + r) + group.x * PARTIAL_WORDS + output] = dot(sums[r], vec4f(1.0));
        }
#end
    }
}
