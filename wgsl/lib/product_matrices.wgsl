// Multiplies through cooperative matrices of 8 by 8 F32, which are Metal's simdgroup matrices: 64 weight rows by ROWS
// rows, 32 columns at a time.
//
// Threads fill the tiles as in product_tiles. A subgroup then takes two blocks of 8 weight rows. That is exact for four
// subgroups of 32; narrower ones repeat each other's blocks, and store the same values.
enable wgpu_cooperative_matrix;
#define THREADS 128
#define QUADS 16
#include "lib/product.wgsl"

struct Thread {
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_id) subgroup: u32,
}

var<workgroup> weight_tile: array<f32, 64u * 32u>;  // [member, quad, 32], and at the end the sums, [ROWS, member, quad]
var<workgroup> input_tile: array<f32, ROWS * 32u>;  // [ROWS, 32]

fn multiply(job: Job, thread: Thread) {
    let tile_row = thread.index / 2u;
    let half = thread.index % 2u;
    let weights = quad_row(job, tile_row % QUADS, tile_row / QUADS);
    let column = thread.index % 8u;
    let block = 16u * (thread.subgroup % 4u);
#repeat j < ROWS / 8
#repeat b < 2
    var sums${j}_${b} = coop_mat8x8<f32, C>();
#end
#end

    for (var first = 0u; first < p.cols; first += 32u) {
        var run = Run();
        if first + 16u * half < p.cols { run = decode(weights, first / 16u + half, is_up(tile_row / QUADS)); }
#unroll i < 16
        weight_tile[16u * thread.index + i] = run.scale * run.values[i / 4u][i % 4u];
#end
#unroll i < ROWS / 16
        let row = 16u * i + thread.index / 8u;
        var input = vec4f();
        if first + 4u * column < p.cols { input = x[input_at(job, min(row, job.rows - 1u)) + first / 4u + column]; }
#unroll c < 4
        input_tile[32u * row + 4u * column + c] = input[c];
#end
#end
        workgroupBarrier();

        for (var k = 0u; k < 32u; k += 8u) {
#repeat b < 2
            let w${b} = coopLoad<coop_mat8x8<f32, B>>(&weight_tile[32u * (block + ${8 * b}u) + k], 32u);
#end
#repeat j < ROWS / 8
            let v${j} = coopLoadT<coop_mat8x8<f32, A>>(&input_tile[${256 * j}u + k], 32u);
#repeat b < 2
            sums${j}_${b} = coopMultiplyAdd(v${j}, w${b}, sums${j}_${b});
#end
#end
        }
        workgroupBarrier();
    }

#repeat j < ROWS / 8
#repeat b < 2
    coopStoreT(sums${j}_${b}, &weight_tile[${512 * j + 8 * b}u + block], 64u);
#end
#end
    workgroupBarrier();
    let quad = thread.index % QUADS;
    for (var row = thread.index / QUADS; row < job.rows; row += 8u) {
        let at = 64u * row + quad;
        write_quad(job, quad, row, vec4f(weight_tile[at], weight_tile[at + 16u], weight_tile[at + 32u], weight_tile[at + 48u]));
    }
}
