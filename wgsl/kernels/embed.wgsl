// Embedding lookup: y = the embedding of the row's token, or the one that the row brings, `copies` times. One thread per run
// of 16 values.
#variant fallback on=request THREADS=32 SOFT_F16=1
#variant baseline THREADS=64

#include "lib/step.wgsl"
#include "lib/view.wgsl"
#include "lib/weights.wgsl"
#define TILE THREADS * 16

struct Params { y: View, cols: u32, copies: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [rows, copies, cols]

fn put(index: u32, column: u32, value: vec4f) {
    for (var copy = 0u; copy < p.copies; copy++) {
        y[vector_at(p.y, index) + copy * p.cols / 4u + column] = value;
    }
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = step_row(id.y);
    let first = 4u * id.x;
    let end = min(first + 4u, p.cols / 4u);
    if row.embedding != 0u {
        for (var column = first; column < end; column++) {
            put(id.y, column, block_floats(row.embedding + 4u * column));
        }
        return;
    }
    // A piece's `y_column` is its first token. The token may belong to another dispatch's pieces.
    for (var i = 0u; i < arrayLength(&table.pieces) && first < end; i++) {
        let piece = table.pieces[i];
        if row.token >= piece.y_column && row.token - piece.y_column < piece.outputs {
            let run = decode(weight_row(piece.first, row.token - piece.y_column), id.x);
#unroll j < 4
            if first + j < end { put(id.y, first + j, run.scale * run.values[j]); }
#end
        }
    }
}
