// `input_at` and `output_at` for jobs whose rows are consecutive in `p.x` and `p.y`.
#include "lib/span.wgsl"

fn input_at(job: Job, row: u32) -> u32 {
    return vector_at(p.x, job.first_row + row) + job.piece.x_column / 4u;
}

fn output_at(job: Job, row: u32) -> u32 {
    return scalar_at(p.y, job.first_row + row) + job.piece.y_column;
}

// The job of a workgroup: group.x is a tile of outputs in the pieces from `first` on, and group.y a group of the span's
// rows.
fn dense_job(first: u32, span: u32, group: vec3u) -> Job {
    let piece = piece_of_tile(first, group.x);
    let done = group.y * ROWS;
    return Job(piece, (group.x - piece.first_tile) * TILE, first_row(span) + done, min(ROWS, counts[span] - done));
}
