// The tiled GEMM: 64 weight rows by ROWS rows of x. Each thread dequantizes one run of a tile, so a weight is dequantized
// once for all ROWS.
#define QUADS 16
#include "lib/product.wgsl"
#include "lib/tiles.wgsl"

// What a thread brings into the tiles.
struct Source {
    weights: WeightRow,
    starts: array<u32, ROWS / 16u>,
}

fn fill_tiles(source: Source, first: u32, thread: u32) {
    let half = thread % 2u;
    var run = Run();
    if first + 16u * half < source.weights.cols { run = decode(source.weights, first / 16u + half); }
#unroll i < 4
    put_wide(thread / 2u, 4u * half + i, run.scale * run.values[i]);
#end
    let column = thread % 8u;
#unroll i < ROWS / 16
    var input = vec4f();
    if first + 4u * column < source.weights.cols { input = x[source.starts[i] + first / 4u + column]; }
    put_narrow(16u * i + thread / 8u, column, input);
#end
}

fn multiply(job: Job, thread: Thread) {
    stage_codebooks(thread.index, THREADS);
    var source: Source;
    source.weights = quad_row(job, thread.index / 2u % QUADS, thread.index / 2u / QUADS);
#unroll i < ROWS / 16
    source.starts[i] = input_at(job, min(16u * i + thread.index / 8u, job.rows - 1u));
#end
    let sums = tile_sums(source, job.piece.first.cols, job.rows, thread);
#unroll j < ROWS / 8
    let row = 8u * j + thread.index / QUADS;
    if row < job.rows { write_quad(job, thread.index % QUADS, row, sums[j]); }
#end
}
