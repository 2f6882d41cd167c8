// A GEMM through tiles in workgroup memory, 32 columns at a time. One operand has WIDE_ROWS *wide* rows (weights or keys),
// and the other ROWS *narrow* rows (activations or queries).
//
// The kernel declares a `Source` and `fill_tiles(source, first, thread)`, which puts the columns from `first` on in both
// tiles, with zeros past the end. A narrow operand that serves many GEMMs can stay in its tile instead: then the kernel
// sets NARROW_COLS to its width, and fills that tile once.
//
// `tile_sums(source, cols, rows, thread)` gives each thread a vector for every ROW_STEP-th narrow row: sums[j][m] is wide row
// QUARTER m + thread % QUARTER by narrow row ROW_STEP j + thread / QUARTER. Narrow rows from `rows` on may be left out. Call
// it in uniform control flow.
//
// SIDE is the size of the cooperative matrices, or 0 for none: see `matrices.wgsl`. Without ROUNDS they serve only if the host
// says with F32_MATRICES that the device has F32 matrices of 8 by 8.
#default SIDE 0
#default WIDE_ROWS 64
#default NARROW_COLS 32
#default THREADS 2 * WIDE_ROWS
#define QUARTER WIDE_ROWS / 4
#define ROW_STEP THREADS / QUARTER
#include "lib/barrier.wgsl"
alias Sums = array<vec4f, ROWS / ROW_STEP>;

#if (SIDE && ROUNDS) || (SIDE == 8 && F32_MATRICES)
#include "lib/tiles_matrices.wgsl"
#else
#include "lib/tiles_registers.wgsl"
#end
