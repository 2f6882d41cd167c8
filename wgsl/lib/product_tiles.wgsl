// Multiplies through tiles in workgroup memory: 64 weight rows by ROWS rows, 32 columns at a time.
//
// Each thread decodes one run of the weight tile, so a weight is decoded once for all ROWS. It then sums one quad
// for every eighth row, in registers.
#define THREADS 128
#define QUADS 16
#include "lib/product.wgsl"

struct Thread {
    @builtin(local_invocation_index) index: u32,
}

// A column of vectors is contiguous in both, so a subgroup's reads hit different banks or the same word.
var<workgroup> weight_tile: array<vec4f, 8u * 64u>;  // [8, member, quad]
var<workgroup> input_tile: array<vec4f, 8u * ROWS>;  // [8, ROWS]

fn multiply(job: Job, thread: Thread) {
    let quad = thread.index % QUADS;
    let lane = thread.index / QUADS;

    // What this thread brings into the tiles.
    let tile_row = thread.index / 2u;
    let half = thread.index % 2u;
    let weights = quad_row(job, tile_row % QUADS, tile_row / QUADS);
    let column = thread.index % 8u;
    var starts: array<u32, ROWS / 16u>;
#unroll i < ROWS / 16
    starts[i] = input_at(job, min(16u * i + thread.index / 8u, job.rows - 1u)) + column;
#end

    var sums: array<vec4f, ROWS / 8u>;
    for (var first = 0u; first < p.cols; first += 32u) {
        var run = Run();
        if first + 16u * half < p.cols { run = decode(weights, first / 16u + half, is_up(tile_row / QUADS)); }
#unroll i < 4
        weight_tile[(4u * half + i) * 64u + tile_row] = run.scale * run.values[i];
#end
#unroll i < ROWS / 16
        var input = vec4f();
        if first + 4u * column < p.cols { input = x[starts[i] + first / 4u]; }
        input_tile[column * ROWS + 16u * i + thread.index / 8u] = input;
#end
        workgroupBarrier();

        for (var k = 0u; k < 8u; k++) {
            let at = 64u * k + quad;
            let w = transpose(mat4x4f(weight_tile[at], weight_tile[at + 16u], weight_tile[at + 32u], weight_tile[at + 48u]));
#unroll j < ROWS / 8
            // An expert often has few rows.
            if 8u * j < job.rows {
                let v = input_tile[k * ROWS + 8u * j + lane];
                sums[j] = fma(w[3], v.wwww, fma(w[2], v.zzzz, fma(w[1], v.yyyy, fma(w[0], v.xxxx, sums[j]))));
            }
#end
        }
        workgroupBarrier();
    }

#unroll j < ROWS / 8
    if 8u * j + lane < job.rows { write_quad(job, quad, 8u * j + lane, sums[j]); }
#end
}
