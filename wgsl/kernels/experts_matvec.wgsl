// MoE decode, as mat-vecs: one projection of every routed expert and of the shared expert. With GATED it is gate and up with
// SwiGLU, otherwise down. Workgroup x is a tile of outputs. The first values of y are groups of ROWS rows for the shared
// expert, and each later one is one routing choice of one row.
//
// LANES threads share four weight rows, and a workgroup has several such quads, which use one copy of the codebook.
#variant subgroup on=hardware needs=subgroups SUBGROUPS=1 WIDE=1|0 THREADS=128|32|64|256 LANES=16|8|32 STAGES_CODEBOOKS=1|0
#variant software on=software SHARED=0 THREADS=32|8|16|64
#variant fallback on=request SOFT_F16=1
#variant baseline THREADS=128|32|64 LANES=16|8|32 STAGES_CODEBOOKS=1|0

#include "lib/product_dots.wgsl"
#include "lib/rows.wgsl"

// A row's choices lie side by side in y. In x they are `x_step` apart, which is 0 for the gate and up pair. The table
// has a piece for each of the `experts`, and then the shared expert's pieces, if any.
struct Params { x: View, y: View, choices: View, k: u32, x_step: u32, experts: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> choices: array<u32>;  // [rows, k]

fn chosen_job(tile: u32, choice: u32) -> Job {
    let row = first_row(OUTPUT_ROWS) + choice / p.k;
    var piece = table.pieces[choices[scalar_at(p.choices, row) + choice % p.k]];
    piece.x_column = choice % p.k * p.x_step;
    piece.y_column = choice % p.k * piece.outputs;
    return Job(piece, tile * TILE, row, 1u);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let groups = (counts[OUTPUT_ROWS] + ROWS - 1u) / ROWS;
    var job = Job();
    if group.y >= groups {
        job = chosen_job(group.x, group.y - groups);
    } else if arrayLength(&table.pieces) > p.experts {
        job = dense_job(p.experts, OUTPUT_ROWS, group);
    }
    if job.first_output < job.piece.outputs { multiply(job, thread); }
}
