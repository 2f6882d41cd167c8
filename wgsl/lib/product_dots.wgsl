// The mat-vec: multiplies by dot products, reading each weight once for up to ROWS rows.
//
// With SHARED, the workgroup shares one quad: neighbouring threads take neighbouring runs, so weight loads coalesce, and the
// sums are reduced at the end. Without, each thread has a quad of its own and there is no barrier, which suits software
// adapters. Either way a row's sum is the same chain of operations for any ROWS, so results are batch-invariant.
#default SHARED 1
#default THREADS 32
#if SHARED
#define QUADS 1
#else
#define QUADS THREADS
#end
// What a thread multiplies in one iteration of the inner loop, for scripts/kernel-stats.
#define WEIGHTS_PER_ITERATION 4 * 16
#include "lib/product.wgsl"
#include "lib/reduce.wgsl"

// Sixteen products, as one chain of operations wherever it is used.
fn dot_16(a: mat4x4f, b: mat4x4f) -> f32 {
    let sums = fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0])));
    return (sums.x + sums.y) + (sums.z + sums.w);
}

fn input_run(at: u32, run: u32, cols: u32) -> mat4x4f {
    var inputs: mat4x4f;
#unroll i < 4
    if RAGGED == 0u || 16u * run + 4u * i < cols { inputs[i] = x[at + 4u * run + i]; }
#end
    return inputs;
}

fn multiply(job: Job, thread: Thread) {
    stage_codebooks(thread.index, THREADS);
    let quad = thread.index % QUADS;
    let cols = job.piece.first.cols;
    var rows: array<WeightRow, 4>;
#unroll m < 4
    rows[m] = quad_row(job, quad, m);
#end
    var starts: array<u32, ROWS>;
#unroll r < ROWS
    starts[r] = input_at(job, min(r, job.rows - 1u));
#end

    var sums: array<vec4f, ROWS>;
    // One loop for each kind of piece, so that no branch on the format stands between the four rows' loads.
#repeat kind < KINDS
    if KINDS == 1u || job.piece.kind == ${kind}u {
        for (var run = SHARED * thread.index; 16u * run < cols; run += THREADS / QUADS) {
#repeat m < 4
            let w${m} = decode${KIND${kind}_${m / QUAD_OUTPUTS}}(rows[${m}], run);
#end
            let scales = vec4f(w0.scale, w1.scale, w2.scale, w3.scale);
#unroll r < ROWS
            if r == 0u || r < job.rows {
                let v = input_run(starts[r], run, cols);
                let dots = vec4f(dot_16(w0.values, v), dot_16(w1.values, v), dot_16(w2.values, v), dot_16(w3.values, v));
                sums[r] = fma(scales, dots, sums[r]);
            }
#end
        }
    }
#end

#unroll r < ROWS
    if r < job.rows {
#if SHARED
        sums[r] = workgroup_sum(thread, sums[r]);
#end
        if thread.index < QUADS { write_quad(job, quad, r, sums[r]); }
    }
#end
}
