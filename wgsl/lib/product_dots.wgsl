// The mat-vec: multiplies by dot products, reading each weight once for up to ROWS rows.
//
// With SHARED, LANES threads share a quad: neighbouring threads take neighbouring runs, so weight loads coalesce, and the
// sums are reduced at the end. Without, each thread has a quad of its own and there is no barrier, which suits software
// adapters. Either way a row's sum is the same chain of operations for any ROWS, so results are batch-invariant.
//
// Any format's decoder will do here. A hot format may also say how a thread should take its weights, in *slices*: runs that
// come from the same bytes, and need not be consecutive. Its file then defines, if RAW_CODES is set:
//
//   SLICE_RUNS_NAME                the runs in a slice
//   slice_NAME(row, slice, run)    one run of a slice, decoded
//   slice_vectors_NAME(slice, run) the four vectors of x that this run multiplies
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

// Each kind of piece has an inner loop. The host may know that a kind gets fewer rows, and in which window it lies.
#repeat kind < KINDS
#default KIND${kind}_ROWS ROWS
#default KIND${kind}_0_WINDOW ANY_WINDOW
#default KIND${kind}_1_WINDOW ANY_WINDOW
#default SLICE_RUNS_${FORMAT${KIND${kind}_0}} 0
// Gate and up share their loads of x, so in two formats they take one run at a time.
#define KIND${kind}_SLICED SLICE_RUNS_${FORMAT${KIND${kind}_0}} && KIND${kind}_0 == KIND${kind}_${GATED}
#if KIND${kind}_SLICED
#define KIND${kind}_RUNS SLICE_RUNS_${FORMAT${KIND${kind}_0}}
#else
#define KIND${kind}_RUNS 1
#end
// For one row an iteration takes a whole slice, whose runs then share their loads. More rows leave no registers for that.
#if KIND${kind}_ROWS == 1
#define KIND${kind}_UNROLLED KIND${kind}_RUNS
#else
#define KIND${kind}_UNROLLED 1
#end
// What a thread multiplies in one iteration, for scripts/kernel-stats.
#define KIND${kind}_WEIGHTS_PER_ITERATION 4 * 16 * KIND${kind}_UNROLLED
#end

// Sixteen products, as one chain of operations wherever it is used.
fn dot_16(a: mat4x4f, b: mat4x4f) -> f32 {
    let sums = fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0])));
    return (sums.x + sums.y) + (sums.z + sums.w);
}

fn sum_16(a: mat4x4f) -> f32 {
    let parts = (a[0] + a[1]) + (a[2] + a[3]);
    return (parts.x + parts.y) + (parts.z + parts.w);
}

// Four vectors of the row of x that starts at `at`.
fn input_run(at: u32, vectors: vec4u, cols: u32) -> mat4x4f {
    var inputs: mat4x4f;
#unroll i < 4
    if RAGGED == 0u || 4u * vectors[i] < cols { inputs[i] = x[at + vectors[i]]; }
#end
    return inputs;
}

// Adds the products of a quad's four runs with `inputs` to its sums. An offset is applied once, to the sum of the inputs.
fn add_products(sums: vec4f, w0: Run, w1: Run, w2: Run, w3: Run, inputs: mat4x4f) -> vec4f {
    let dots = vec4f(dot_16(w0.values, inputs), dot_16(w1.values, inputs), dot_16(w2.values, inputs), dot_16(w3.values, inputs));
    let total = fma(vec4f(w0.scale, w1.scale, w2.scale, w3.scale), dots, sums);
#if RAW_CODES
    return fma(vec4f(w0.offset, w1.offset, w2.offset, w3.offset), vec4f(sum_16(inputs)), total);
#else
    return total;
#end
}

fn multiply(job: Job, thread: Thread) {
    stage_codebooks(thread.index, THREADS);
    let quad = thread.index / QUAD_THREADS;
    let lane = thread.index % QUAD_THREADS;
    let cols = job.piece.first.cols;
    var starts: array<u32, ROWS>;
#unroll r < ROWS
    starts[r] = input_at(job, min(r, job.rows - 1u));
#end

    var sums: array<vec4f, ROWS>;
    // One loop for each kind of piece, so that no branch on the format stands between the four rows' loads.
#repeat kind < KINDS
    if KINDS == 1u || job.piece.kind == ${kind}u {
#repeat m < 4
        let row${m} = in_window(quad_row(job, quad, ${m}u), KIND${kind}_${m / QUAD_OUTPUTS}_WINDOW);
#end
        const SLICE_ITERATIONS = KIND${kind}_RUNS / KIND${kind}_UNROLLED;
        for (var iteration = 0u; ; iteration++) {
            let slice = lane + iteration / SLICE_ITERATIONS * QUAD_THREADS;
            if 16u * KIND${kind}_RUNS * slice >= cols { break; }
#unroll i < KIND${kind}_UNROLLED
#if KIND${kind}_SLICED
            let run = iteration % SLICE_ITERATIONS + i;
            let vectors = slice_vectors_${FORMAT${KIND${kind}_0}}(slice, run);
#repeat m < 4
            let w${m} = slice_${FORMAT${KIND${kind}_0}}(row${m}, slice, run);
#end
#else
            let vectors = run_vectors(slice);
#repeat m < 4
            let w${m} = decode${KIND${kind}_${m / QUAD_OUTPUTS}}(row${m}, slice);
#end
#end
#unroll r < KIND${kind}_ROWS
            if r == 0u || r < job.rows { sums[r] = add_products(sums[r], w0, w1, w2, w3, input_run(starts[r], vectors, cols)); }
#end
#end
        }
    }
#end

#unroll r < ROWS
    if r < job.rows {
        let totals = quad_sums(thread, sums[r]);
        if thread.index < QUADS { write_quad(job, thread.index, r, totals); }
    }
#end
}
