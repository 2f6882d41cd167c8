// One matrix of every chosen expert, for prompt rows: the gate and up pair with GATED, else down.
// Workgroup x is a tile of outputs, and y a batch of up to ROWS choices of one expert, as `experts_group` lists them.
#variant wide on=hardware ROWS=32|16|64 TILED=1 WIDE=1
#variant software on=software ROWS=8|4|16 TILED=0 SHARED=0
#variant matrices on=request needs=matrices ROWS=32|16 TILED=2 WIDE=1
#variant baseline ROWS=32 TILED=1

#if TILED == 2
#include "lib/product_matrices.wgsl"
#elif TILED
#include "lib/product_tiles.wgsl"
#else
#include "lib/product_dots.wgsl"
#end

// x has a row for each `share` choices: k for the gate and up pair, and 1 for down.
struct Params { x: View, y: View, groups: View, cols: u32, limit: f32, share: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> groups: array<u32>;  // see experts_group

fn input_at(job: Job, row: u32) -> u32 {
    return vector_at(p.x, groups[job.first_row + row] / p.share);
}

fn output_at(job: Job, row: u32) -> u32 {
    return p.y.x + groups[job.first_row + row] * job.piece.outputs;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    if group.y >= groups[p.groups.x] { return; }
    let batch = p.groups.x + 1u + 3u * group.y;
    let piece = table.pieces[groups[batch]];
    if piece.outputs > 0u {
        multiply(Job(piece, group.x * TILE, groups[batch + 1u], groups[batch + 2u]), thread);
    }
}
