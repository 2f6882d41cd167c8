// The tiled GEMM: WIDE_ROWS weight rows by ROWS rows of x. Each thread dequantizes one run of a tile, so a weight is
// dequantized once for all ROWS.
//
// The host may know the window and the alignment of each kind of piece. With WHOLE_TILES, every matrix has a multiple of 32
// columns, so no load needs a check.
#default SIDE 0
#default WHOLE_TILES 0
#default SOFT_F16 0
#default RAW_CODES !SOFT_F16
// Tensor cores multiply so fast that filling the tiles takes most instructions. Larger tiles need less of that for a product.
#define WIDE_ROWS 64 + 64 * (SIDE == 16 && ROUNDS)
#default ROWS WIDE_ROWS
#define QUADS WIDE_ROWS / 4
#include "lib/product.wgsl"
#include "lib/tiles.wgsl"
#repeat kind < KINDS
#default KIND${kind}_0_WINDOW ANY_WINDOW
#default KIND${kind}_1_WINDOW ANY_WINDOW
#default KIND${kind}_ALIGN 1
#end
// The rows of x of which the workgroup loads one vector for each thread.
#define FILL_ROWS THREADS / 8
#define FILLS (ROWS + FILL_ROWS - 1) / FILL_ROWS
// What a thread multiplies in one iteration of the inner loop, for scripts/kernel-stats.
#define PRODUCTS_PER_ITERATION WIDE_ROWS * ROWS * 32 / THREADS

// What a thread brings into the tiles.
struct Source {
    kind: u32,
    weights: WeightRow,
    rows: u32,
    starts: array<u32, FILLS>,
}

// With GATED, the second half of the threads has the up matrix. That takes a branch only if it differs from the gate matrix.
fn decode_kind(source: Source, run: u32, thread: u32) -> Run {
#repeat kind < KINDS
    if KINDS == 1u || source.kind == ${kind}u {
        var weights = source.weights;
        weights.data.row_align = KIND${kind}_ALIGN;
#if KIND${kind}_0 != KIND${kind}_${GATED} || KIND${kind}_0_WINDOW != KIND${kind}_${GATED}_WINDOW
        if thread >= THREADS / 2u { return decode${KIND${kind}_1}(in_window(weights, KIND${kind}_1_WINDOW), run); }
#end
        return decode${KIND${kind}_0}(in_window(weights, KIND${kind}_0_WINDOW), run);
    }
#end
    return Run();
}

fn fill_tiles(source: Source, first: u32, thread: u32) {
    let cols = source.weights.cols;
    let half = thread % 2u;
    var run = Run();
    if WHOLE_TILES == 1u || first + 16u * half < cols { run = decode_kind(source, first / 16u + half, thread); }
    // An expert or a short prompt often has 64 rows or fewer, and then needs only those.
    let has_many_rows = source.rows > 64u;
    let column = thread % 8u;
    var inputs = array<vec4f, FILLS>();
    if WHOLE_TILES == 1u || first + 4u * column < cols {
#unroll i < FILLS
        if FILL_ROWS * i < 64u || has_many_rows { inputs[i] = x[source.starts[i] + first / 4u]; }
#end
    }
#unroll i < 4
    put_wide(thread / 2u, 4u * half + i, fma(vec4f(run.scale), run.values[i], vec4f(run.offset)));
#end
#unroll i < FILLS
    let row = FILL_ROWS * i + thread / 8u;
    if (FILL_ROWS * i < 64u || has_many_rows) && (ROWS >= FILL_ROWS || row < ROWS) { put_narrow(row, column, inputs[i]); }
#end
}

fn multiply(job: Job, thread: Thread) {
    stage_codebooks(thread.index, THREADS);
    var source: Source;
    source.rows = job.rows;
    source.weights = quad_row(job, thread.index / 2u % QUADS, thread.index / 2u / QUADS);
#unroll i < FILLS
    source.starts[i] = input_at(job, min(FILL_ROWS * i + thread.index / 8u, job.rows - 1u)) + thread.index % 8u;
#end
    // Each kind of piece gets its own copy of the GEMM, whose inner loop then has no switch over formats or windows.
    var sums = Sums();
#unroll kind < KINDS
    if KINDS == 1u || job.piece.kind == kind {
        source.kind = kind;
        sums = tile_sums(source, job.piece.first.cols, job.rows, thread);
    }
#end
#unroll j < ROWS / ROW_STEP
    let row = ROW_STEP * j + thread.index / QUADS;
    if row < job.rows { write_quad(job, thread.index % QUADS, row, sums[j]); }
#end
}
