// The mat-vec: multiplies by dot products, reading each weight once for up to ROWS rows.
//
// With SHARED, LANES threads share a quad: neighbouring threads take neighbouring runs, so weight loads coalesce, and the
// sums are reduced at the end. Without, each thread has a quad of its own and there is no barrier, which suits software
// adapters. Either way a row's sum is the same chain of operations for any ROWS, so results are batch-invariant.
//
// By default a thread decodes one run at a time. A format can instead give it a *slice*: several runs whose shared bytes and
// scales it then loads only once. The format's file defines:
//
//   SLICE_RUNS_NAME             the runs in a slice
//   SLICE_STRIDE_NAME           how far apart they lie, by default 1; so many consecutive slices interleave their runs
//   slice_NAME(row, slice, i)   run `i` of a slice, decoded
//
// Slices and RAW_CODES are for real GPUs. The `fallback` variant uses neither.
//
// On Apple's GPUs the sums of 8 rows leave registers for four runs of F16 values, and little else. A format that needs more
// defines TWO_PASSES_NAME, and a quad then takes two passes over x, each with two weight rows.
#default SHARED 1
#default THREADS 32
#default SOFT_F16 0
#default RAW_CODES SHARED && !SOFT_F16
#if SHARED
#default LANES THREADS
#define QUADS (THREADS + LANES - 1) / LANES
#else
#define QUADS THREADS
#end
#define QUAD_THREADS THREADS / QUADS
#include "lib/product.wgsl"
#include "lib/quad_sums.wgsl"

// Each kind of piece has an inner loop. The host may know that a kind gets fewer rows, in which windows it lies, and what
// divides the offsets of its rows.
#repeat kind < KINDS
#default KIND${kind}_ROWS ROWS
#default KIND${kind}_0_WINDOW ANY_WINDOW
#default KIND${kind}_1_WINDOW ANY_WINDOW
#default KIND${kind}_ALIGN 1
#default SLICE_RUNS_${FORMAT${KIND${kind}_0}} 1
#default SLICE_STRIDE_${FORMAT${KIND${kind}_0}} 1
// Gate and up share their loads of x, so in two formats they take one run at a time.
#if RAW_CODES && KIND${kind}_0 == KIND${kind}_${GATED}
#define KIND${kind}_RUNS SLICE_RUNS_${FORMAT${KIND${kind}_0}}
#define KIND${kind}_STRIDE SLICE_STRIDE_${FORMAT${KIND${kind}_0}}
#else
#define KIND${kind}_RUNS 1
#define KIND${kind}_STRIDE 1
#end
// For one row an iteration takes a whole slice. More rows leave registers for only one run.
#if KIND${kind}_ROWS == 1
#define KIND${kind}_UNROLLED KIND${kind}_RUNS
#else
#define KIND${kind}_UNROLLED 1
#end
#default TWO_PASSES_${FORMAT${KIND${kind}_0}} 0
#default TWO_PASSES_${FORMAT${KIND${kind}_${GATED}}} 0
#if SHARED && KIND${kind}_ROWS > 4 && (TWO_PASSES_${FORMAT${KIND${kind}_0}} || TWO_PASSES_${FORMAT${KIND${kind}_${GATED}}})
#define KIND${kind}_PASSES 2
#else
#define KIND${kind}_PASSES 1
#end
// What a thread multiplies in one iteration, for scripts/kernel-stats.
#define KIND${kind}_WEIGHTS_PER_ITERATION 4 / KIND${kind}_PASSES * 16 * KIND${kind}_UNROLLED
#end

// Sixteen products, as one chain of operations wherever it is used. Added up in this order, Mesa's compilers need no addition
// beside the multiply-adds.
fn dot_16(a: mat4x4f, b: mat4x4f) -> f32 {
    let sums = fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0])));
    return sums.x + sums.y + sums.z + sums.w;
}

fn sum_16(a: mat4x4f) -> f32 {
    let parts = (a[0] + a[1]) + (a[2] + a[3]);
    return (parts.x + parts.y) + (parts.z + parts.w);
}

fn input_run(at: u32, run: u32, cols: u32) -> mat4x4f {
    var inputs: mat4x4f;
#unroll i < 4
    if RAGGED == 0u || 16u * run + 4u * i < cols { inputs[i] = x[at + 4u * run + i]; }
#end
    return inputs;
}

// Adds the products of a quad's four runs with `inputs` to its sums. An offset multiplies only the sum of the inputs, which the
// four share. In a format without offsets they are a constant 0, and the compiler drops that sum.
fn add_products(sums: vec4f, w0: Run, w1: Run, w2: Run, w3: Run, inputs: mat4x4f) -> vec4f {
    let dots = vec4f(dot_16(w0.values, inputs), dot_16(w1.values, inputs), dot_16(w2.values, inputs), dot_16(w3.values, inputs));
    let totals = fma(vec4f(w0.scale, w1.scale, w2.scale, w3.scale), dots, sums);
#if RAW_CODES
    return fma(vec4f(w0.offset, w1.offset, w2.offset, w3.offset), vec4f(sum_16(inputs)), totals);
#else
    return totals;
#end
}

// One thread's part of a quad's sums, for each row of x. There is one for each kind of piece, so that no branch on the format or the
// window stands between the four rows' loads.
//
// Each of two passes sums only members `turn` and `turn + 2`, into x and z. Nothing reads y and w, so they compile to nothing.
#repeat kind < KINDS
fn lane_sums${kind}(job: Job, quad: u32, lane: u32, turn: u32) -> array<vec4f, ROWS> {
    const RUNS = KIND${kind}_RUNS;
    const STRIDE = KIND${kind}_STRIDE;
    const SLICE_ITERATIONS = RUNS / KIND${kind}_UNROLLED;
    // A weight row ends within a slice only in Q8_0, after an odd number of blocks, and such rows are not aligned.
    const HAS_WHOLE_SLICES = STRIDE == 1u || KIND${kind}_ALIGN >= 4u;
    let cols = job.piece.first.cols;
#repeat m < 4
    var row${m} = in_window(quad_row(job, quad, ${m - m % KIND${kind}_PASSES}u + turn), KIND${kind}_${m / QUAD_OUTPUTS}_WINDOW);
    row${m}.data.row_align = KIND${kind}_ALIGN;
#end
    var starts: array<u32, ROWS>;
#unroll r < KIND${kind}_ROWS
    starts[r] = input_at(job, min(r, job.rows - 1u));
#end
    var sums = array<vec4f, ROWS>();

    // All threads make as many iterations, which spares a GPU the bookkeeping of a divergent loop.
    let iterations = (cols + 16u * RUNS * QUAD_THREADS - 1u) / (16u * RUNS * QUAD_THREADS) * SLICE_ITERATIONS;
    for (var iteration = 0u; iteration < iterations; iteration++) {
        let slice = iteration / SLICE_ITERATIONS * QUAD_THREADS + lane;
        let first = iteration % SLICE_ITERATIONS;
        let first_run = slice / STRIDE * STRIDE * RUNS + slice % STRIDE + first * STRIDE;
        if 16u * first_run < cols {
#unroll i < KIND${kind}_UNROLLED
            let run = first_run + i * STRIDE;
            if i == 0u || HAS_WHOLE_SLICES || 16u * run < cols {
#repeat m < 4
#if KIND${kind}_RUNS > 1
                let w${m} = slice_${FORMAT${KIND${kind}_0}}(row${m}, slice, first + i);
#else
                let w${m} = decode${KIND${kind}_${m / QUAD_OUTPUTS}}(row${m}, run);
#end
#end
#unroll r < KIND${kind}_ROWS
                if r == 0u || r < job.rows { sums[r] = add_products(sums[r], w0, w1, w2, w3, input_run(starts[r], run, cols)); }
#end
            }
#end
        }
    }
    return sums;
}
#end

fn multiply(job: Job, thread: Thread) {
    stage_codebooks(thread.index, THREADS);
    let quad = thread.index / QUAD_THREADS;
    let lane = thread.index % QUAD_THREADS;
    var sums = array<vec4f, ROWS>();
#repeat kind < KINDS
    if KINDS == 1u || job.piece.kind == ${kind}u {
#if KIND${kind}_PASSES == 1
        sums = lane_sums${kind}(job, quad, lane, 0u);
#else
        for (var turn = 0u; turn < 2u; turn++) {
            let pairs = lane_sums${kind}(job, quad, lane, turn);
#unroll r < ROWS
            sums[r] = vec4f(sums[r].y, pairs[r].x, sums[r].w, pairs[r].z);
#end
        }
#end
    }
#end

#unroll r < ROWS
    if r < job.rows {
        let totals = quad_sums(thread, sums[r]);
        if thread.index < QUADS { write_quad(job, thread.index, r, totals); }
    }
#end
}
