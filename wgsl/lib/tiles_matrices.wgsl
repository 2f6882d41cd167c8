// `tile_sums` in cooperative matrices.
//
// The subgroups form a grid over the wide and the narrow rows, so that each has a nearly square part and loads few matrices
// for its products. They take turns at the narrow rows, so all stay equally busy if only some are live.
#include "lib/matrices.wgsl"
#define NARROW_PARTS 1 + (PARTS >= 4 && ROWS >= 64)
#define WIDE_PARTS PARTS / NARROW_PARTS
// A subgroup's matrices in each direction.
#define WIDE_BLOCKS WIDE_ROWS / WIDE_PARTS / SIDE
#define NARROW_BLOCKS ROWS / NARROW_PARTS / SIDE
#define WIDE_PITCH 32 + PADDING
#define NARROW_PITCH NARROW_COLS + PADDING

#shared wide_tile: array<Operand, WIDE_ROWS * WIDE_PITCH>
#shared narrow_tile: array<Operand, ROWS * NARROW_PITCH>
// Matrices have no element access, so sums pass through here, 16 narrow rows at a time.
#shared finished: array<f32, 16u * WIDE_ROWS>

// Weights and normalised keys are far within F16's range.
fn put_wide(row: u32, column: u32, value: vec4f) {
    put_wide_operands(row, column, vec4<Operand>(value));
}

fn put_wide_operands(row: u32, column: u32, operands: vec4<Operand>) {
#unroll i < 4
    shmem.wide_tile[WIDE_PITCH * row + 4u * column + i] = operands[i];
#end
}

fn put_narrow(row: u32, column: u32, value: vec4f) {
    let operands = saturated(value);
#unroll i < 4
    shmem.narrow_tile[NARROW_PITCH * row + 4u * column + i] = operands[i];
#end
}

// Every thread has the same `rows`, but naga assumes that no argument is uniform, and would refuse cooperative matrices in a
// branch on it.
@diagnostic(off, derivative_uniformity)
fn tile_sums(source: Source, cols: u32, rows: u32, thread: Thread) -> Sums {
    let first_wide = thread.subgroup % WIDE_PARTS * (WIDE_ROWS / WIDE_PARTS);
    let first_narrow = thread.subgroup / WIDE_PARTS % NARROW_PARTS * SIDE;
    var zero = coop_mat${SIDE}x${SIDE}<f32, C>();
#repeat j < NARROW_BLOCKS
#repeat b < WIDE_BLOCKS
#if SIDE == 16 && NARROW_COLS == 32
    // NVK's compiler gives plain zeros unaligned registers, and then moves every sum twice in each iteration of a long
    // loop. A product's registers are aligned.
    zero = coopMultiplyAdd(coop_mat16x16<Operand, A>(), coop_mat16x16<Operand, B>(), zero);
#end
    var sums${j}_${b} = zero;
#end
#end

    for (var first = 0u; first < cols; first += 32u) {
        fill_tiles(source, first, thread.index);
        barrier();
        let wide = WIDE_PITCH * first_wide;
        let narrow = NARROW_PITCH * first_narrow + first % NARROW_COLS;
#repeat k < 32 / SIDE
#repeat b < WIDE_BLOCKS
        let w${k}_${b} = coopLoad<coop_mat${SIDE}x${SIDE}<Operand, B>>(&shmem.wide_tile[wide + ${SIDE * (WIDE_PITCH * b + k)}u], WIDE_PITCH);
#end
#end
#unroll j < NARROW_BLOCKS
        if j == 0u || NARROW_PARTS * SIDE * j < rows {
#unroll k < 32 / SIDE
            let at = narrow + SIDE * (NARROW_PITCH * NARROW_PARTS * j + k);
            let v = coopLoadT<coop_mat${SIDE}x${SIDE}<Operand, A>>(&shmem.narrow_tile[at], NARROW_PITCH);
#repeat b < WIDE_BLOCKS
            sums${j}_${b} = coopMultiplyAdd(v, w${k}_${b}, sums${j}_${b});
#end
#end
        }
#end
        barrier();
    }

    var sums: Sums;
#unroll turn < ROWS / 16
    // This turn's narrow rows lie in one or two blocks, of one or two subgroups.
#unroll half < 16 / SIDE
    const block = 16u / SIDE * turn + half;
    if first_narrow == block % NARROW_PARTS * SIDE {
#repeat b < WIDE_BLOCKS
        let at${b} = WIDE_ROWS * SIDE * half + first_wide + ${SIDE * b}u;
        coopStoreT(sums${(16 / SIDE * turn + half) / NARROW_PARTS}_${b}, &shmem.finished[at${b}], WIDE_ROWS);
#end
    }
#end
    barrier();
#unroll i < 16 / ROW_STEP
    let at = WIDE_ROWS * (ROW_STEP * i + thread.index / QUARTER) + thread.index % QUARTER;
#unroll m < 4
    sums[16u / ROW_STEP * turn + i][m] = shmem.finished[at + QUARTER * m];
#end
#end
    barrier();
#end
    return sums;
}
