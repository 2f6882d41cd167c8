// What the mat-vec and the GEMM share. A thread works on a *quad*: four weight rows, whose sums make one vector. That is
// four outputs, or with GATED the gate and up rows of two. A workgroup has QUADS quads and ROWS rows of x.
//
// The kernel declares where a job's rows lie: `input_at` and `output_at`.
#include "lib/math.wgsl"
#include "lib/view.wgsl"
#include "lib/weights.wgsl"
#define QUAD_OUTPUTS 4 - 2 * GATED
#define TILE QUADS * QUAD_OUTPUTS

@group(0) @binding(auto) var<storage> x: array<vec4f>;            // [rows, cols]
@group(0) @binding(auto) var<storage, read_write> y: array<f32>;  // [rows, outputs]

// A workgroup's share: TILE outputs of a piece, for up to ROWS rows.
struct Job {
    piece: Piece,
    first_output: u32,
    first_row: u32,
    rows: u32,
}

// Neighbouring quads take neighbouring outputs, so that their writes coalesce.
fn quad_output(job: Job, quad: u32, member: u32) -> u32 {
    return job.first_output + member % QUAD_OUTPUTS * QUADS + quad;
}

// A member past the piece's end repeats its last row, and is not written.
fn quad_row(job: Job, quad: u32, member: u32) -> WeightRow {
    let output = min(quad_output(job, quad, member), job.piece.outputs - 1u);
    if member >= QUAD_OUTPUTS { return weight_row(job.piece.second, output); }
    return weight_row(job.piece.first, output);
}

// Writes a quad's outputs for one row. With GATED, it applies the clamped SwiGLU first.
fn write_quad(job: Job, quad: u32, row: u32, sums: vec4f) {
    let at = output_at(job, row);
#unroll member < QUAD_OUTPUTS
    let output = quad_output(job, quad, member);
    if output < job.piece.outputs {
#if GATED
        let gate = min(sums[member], job.piece.limit);
        y[at + output] = gate * sigmoid(gate) * clamp(sums[member + 2u], -job.piece.limit, job.piece.limit);
#else
        y[at + output] = sums[member];
#end
    }
#end
}
