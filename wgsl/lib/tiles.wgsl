// A GEMM through tiles in workgroup memory, 32 columns at a time. One operand has 64 *wide* rows (weights, keys or values),
// and the other ROWS *narrow* rows (activations, queries or softmax weights).
//
// The kernel declares a `Source` and `fill_tiles(source, first, thread)`, which puts the columns from `first` on in both
// tiles, with zeros past the end. `tile_sums(source, cols, rows, thread)` then gives each thread a vector for every eighth
// narrow row: sums[j][m] is wide row 16 m + thread % 16 by narrow row 8 j + thread / 16. Narrow rows from `rows` on may be
// left out. Call it in uniform control flow.
//
// SIDE is the size of the cooperative matrices (tensor cores, or Metal's simdgroup matrices), or 0 for none. Where the host
// sets ROUNDS, their operands are F16. Otherwise they are F32, if the host says with F32_MATRICES that the device has such
// matrices of 8 by 8.
#default SIDE 0
#define THREADS 128
#include "lib/barrier.wgsl"
alias Sums = array<vec4f, ROWS / 8u>;

#if (SIDE && ROUNDS) || (SIDE == 8 && F32_MATRICES)
#include "lib/tiles_matrices.wgsl"
#else
#include "lib/tiles_registers.wgsl"
#end
