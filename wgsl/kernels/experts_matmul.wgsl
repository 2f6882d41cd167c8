// MoE prefill, as a grouped GEMM: one projection of every routed expert. With GATED it is gate and up with SwiGLU, otherwise
// down. Workgroup x is a tile of outputs, and y a batch of up to ROWS choices of one expert, as `experts_group` lists them.
#variant matrices16 on=hardware needs=matrices16 ROWS=_|16|32|64|128 TILED=1 SIDE=16 WIDE=1 STAGES_CODEBOOKS=1|0
#variant matrices on=hardware needs=matrices ROWS=64|16|32 TILED=1 SIDE=8 WIDE=1 STAGES_CODEBOOKS=1|0
#variant wide on=hardware ROWS=64|16|32 TILED=1 WIDE=1 STAGES_CODEBOOKS=1|0
#variant software on=software ROWS=8|4|16 TILED=0 SHARED=0
#variant fallback on=request SOFT_F16=1 ROWS=32 TILED=1
#variant baseline ROWS=32 TILED=1

#if TILED
#include "lib/product_tiles.wgsl"
#else
#include "lib/product_dots.wgsl"
#end

// A row's choices lie side by side in y. In x they are `x_step` apart, which is 0 for the gate and up pair.
// A dispatch that would be too long for one submission is cut into several, each with the tiles from `first_tile` on.
struct Params { x: View, y: View, groups: View, k: u32, x_step: u32, first_tile: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> groups: array<u32>;  // see experts_group

fn input_at(job: Job, row: u32) -> u32 {
    let choice = groups[job.first_row + row];
    return vector_at(p.x, choice / p.k) + choice % p.k * p.x_step / 4u;
}

fn output_at(job: Job, row: u32) -> u32 {
    let choice = groups[job.first_row + row];
    return scalar_at(p.y, choice / p.k) + choice % p.k * job.piece.outputs;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    if group.y >= groups[p.groups.x] { return; }
    let batch = p.groups.x + 1u + 3u * group.y;
    let piece = table.pieces[groups[batch]];
    if piece.outputs > 0u {
        multiply(Job(piece, (p.first_tile + group.x) * TILE, groups[batch + 1u], groups[batch + 2u]), thread);
    }
}
