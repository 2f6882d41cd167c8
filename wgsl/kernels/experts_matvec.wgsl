// One matrix of every chosen expert, for output rows: the gate and up pair with GATED, else down.
// Workgroup x is a tile of outputs, and y one choice of one row.
#variant subgroup on=hardware needs=subgroups SUBGROUPS=1 WIDE=1 THREADS=_|64|128|256
#variant software on=software SHARED=0 THREADS=32|8|16|64
#variant baseline THREADS=_|64|128

#define ROWS 1
#include "lib/product_dots.wgsl"
#include "lib/span.wgsl"

// x has a row for each `share` choices: k for the gate and up pair, and 1 for down.
struct Params { x: View, y: View, choices: View, cols: u32, limit: f32, k: u32, share: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> choices: array<u32>;  // [rows, k]

fn input_at(job: Job, row: u32) -> u32 {
    return vector_at(p.x, job.first_row / p.share);
}

fn output_at(job: Job, row: u32) -> u32 {
    return p.y.x + job.first_row * job.piece.outputs;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let choice = first_row(OUTPUT_ROWS) * p.k + group.y;
    let piece = table.pieces[choices[scalar_at(p.choices, choice / p.k) + choice % p.k]];
    if piece.outputs > 0u {
        multiply(Job(piece, group.x * TILE, choice, 1u), thread);
    }
}
