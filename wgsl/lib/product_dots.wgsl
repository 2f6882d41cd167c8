// Multiplies by dot products, reading each weight once for up to ROWS rows.
//
// With SHARED, the workgroup shares one quad: neighbouring threads take neighbouring runs, so weight loads coalesce,
// and the sums meet at the end. Without, each thread has a quad of its own and there is no barrier, which suits
// software adapters. Either way a row's sum is the same chain of operations for any ROWS.
#default SHARED 1
#default THREADS 32
#if SHARED
#define QUADS 1
#else
#define QUADS THREADS
#end
#include "lib/product.wgsl"
#include "lib/reduce.wgsl"

fn input_run(at: u32, run: u32) -> mat4x4f {
    var inputs: mat4x4f;
#unroll i < 4
    if RAGGED == 0u || 16u * run + 4u * i < p.cols { inputs[i] = x[at + 4u * run + i]; }
#end
    return inputs;
}

fn dot_16(a: mat4x4f, b: mat4x4f) -> f32 {
    let sums = fma(a[3], b[3], fma(a[2], b[2], fma(a[1], b[1], a[0] * b[0])));
    return (sums.x + sums.y) + (sums.z + sums.w);
}

fn multiply(job: Job, thread: Thread) {
    let quad = thread.index % QUADS;
    var rows: array<WeightRow, 4>;
#unroll m < 4
    rows[m] = quad_row(job, quad, m);
#end
    var starts: array<u32, ROWS>;
#unroll r < ROWS
    starts[r] = input_at(job, min(r, job.rows - 1u));
#end

    var sums: array<vec4f, ROWS>;
    for (var run = thread.index / QUADS; 16u * run < p.cols; run += THREADS / QUADS) {
#repeat m < 4
        let w${m} = decode(rows[${m}], run, is_up(${m}u));
#end
        let scales = vec4f(w0.scale, w1.scale, w2.scale, w3.scale);
#unroll r < ROWS
        if r == 0u || r < job.rows {
            let v = input_run(starts[r], run);
            let dots = vec4f(dot_16(w0.values, v), dot_16(w1.values, v), dot_16(w2.values, v), dot_16(w3.values, v));
            sums[r] = fma(scales, dots, sums[r]);
        }
#end
    }

#unroll r < ROWS
    if r < job.rows {
#if SHARED
        sums[r] = workgroup_sum(thread, sums[r]);
#end
        if thread.index < QUADS { write_quad(job, quad, r, sums[r]); }
    }
#end
}
