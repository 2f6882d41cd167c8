// The router's mat-vec for decode rows, as further workgroups of `mix_streams`.
//
// The router's input is x = factor * weight ⊙ Σ pre[i] * streams[i]. Only `fold_streams` knows the scalars `factor` and `pre`,
// but the product is linear in them. So this multiplies the router by `weight ⊙ streams[i]` for each of up to four streams,
// and `fold_streams` weighs those sums and routes. That takes four times the router's few products, and saves two dispatches.
//
// A workgroup takes ROUTER_TILE experts and one of SEGMENTS stretches of the columns, in which each thread has one run. In the
// table of pieces, the router's outputs are numbered from MIX + 1 on.
#define ROUTER_TILE 4
#include "lib/barrier.wgsl"
#include "lib/span.wgsl"

@group(0) @binding(auto) var<storage> weight: array<vec4f>;  // [width]

#shared products: array<vec4f, THREADS * ROUTER_TILE>        // each lane of a vector is a stream's

// Leaves the products of one run with ROUTER_TILE rows of a piece, from output `first` on, in `shmem.products`. An output outside
// the piece repeats the nearest.
fn multiply_run(piece: Piece, first: u32, row: u32, run: u32, thread: u32) {
#repeat e < ROUTER_TILE
    let output${e} = clamp(first + ${e}u, piece.y_column, piece.y_column + piece.outputs - 1u) - piece.y_column;
    let w${e} = decode(weight_row(piece.first, output${e}), min(run, (p.width - 1u) / 16u));
    var sums${e} = vec4f();
#end
#unroll i < 4
    // Past the end of a stream, the inputs are 0.
    let column = min(4u * run + i, p.width / 4u - 1u);
    let factors = select(vec4f(), weight[column], column == 4u * run + i);
    var by_stream = mat4x4f();
#unroll stream < N
    by_stream[stream] = factors * unfolded(row, stream, column);
#end
    let by_column = transpose(by_stream);
#repeat e < ROUTER_TILE
    // DXC crashes on a component of a matrix in a struct, unless its column has a name.
    let weights${e} = w${e}.values[i];
#unroll c < 4
    sums${e} = fma(vec4f(weights${e}[c]), by_column[c], sums${e});
#end
#end
#end
#repeat e < ROUTER_TILE
    shmem.products[thread * ROUTER_TILE + ${e}u] = w${e}.scale * sums${e};
#end
}

// Does the router's workgroup with this index, for the decode rows from `first` up to `end`. It writes its sums to `partials`,
// as [decode rows, SEGMENTS, EXPERTS, 4]. Call it in uniform control flow.
fn sum_router(job: u32, first: u32, end: u32, thread: u32) {
    let segment = job % SEGMENTS;
    let first_expert = job / SEGMENTS * ROUTER_TILE;
    let first_output = MIX + 1u + first_expert;
    for (var index = 0u; index < arrayLength(&table.pieces); index++) {
        let piece = table.pieces[index];
        if first_output + ROUTER_TILE <= piece.y_column || first_output >= piece.y_column + piece.outputs { continue; }
        for (var row = max(first, first_row(OUTPUT_ROWS)); row < end; row++) {
            multiply_run(piece, first_output, row, segment * THREADS + thread, thread);
            barrier();
            // A thread adds up one stream of one expert.
            if thread < 4u * ROUTER_TILE && first_output + thread / 4u - piece.y_column < piece.outputs {
                var sum = 0.0;
                for (var other = 0u; other < THREADS; other++) {
                    sum += shmem.products[other * ROUTER_TILE + thread / 4u][thread % 4u];
                }
                let at = scalar_at(p.router_sums, row - first_row(OUTPUT_ROWS));
                partials[at + 4u * (segment * EXPERTS + first_expert) + thread] = sum;
            }
            barrier();
        }
    }
}
