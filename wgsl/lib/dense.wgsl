// The entry point for dense matrices: workgroup x is a tile of outputs in one of the pieces, y a group of rows.
#include "lib/span.wgsl"

struct Params { x: View, y: View, cols: u32, limit: f32, span: u32 }
@group(0) @binding(auto) var<uniform> p: Params;

fn input_at(job: Job, row: u32) -> u32 {
    return vector_at(p.x, job.first_row + row) + job.piece.x_column / 4u;
}

fn output_at(job: Job, row: u32) -> u32 {
    return scalar_at(p.y, job.first_row + row) + job.piece.y_column;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    var index = 0u;
    while index + 1u < arrayLength(&table.pieces) && table.pieces[index + 1u].first_tile <= group.x {
        index++;
    }
    let piece = table.pieces[index];
    let done = group.y * ROWS;
    let rows = min(ROWS, counts[p.span] - done);
    multiply(Job(piece, (group.x - piece.first_tile) * TILE, first_row(p.span) + done, rows), thread);
}
