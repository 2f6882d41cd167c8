// `tile_sums` in cooperative matrices, with F32 sums.
//
// Four subgroups share the wide rows, or two with BROAD_SUBGROUPS, where they may have 64 lanes. Narrower subgroups than
// these repeat each other's rows, and store the same values.
enable wgpu_cooperative_matrix;
#if ROUNDS
enable f16;
alias Operand = f16;
#else
alias Operand = f32;
#end
#define PARTS 4 - 2 * BROAD_SUBGROUPS
#define BLOCKS_WIDE 64 / PARTS / SIDE
// Sixteen bytes more than a row needs, which avoids bank conflicts in workgroup memory.
#define PITCH 36 + 4 * ROUNDS

struct Thread {
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_id) subgroup: u32,
}

#shared wide_tile: array<Operand, 64u * PITCH>
#shared narrow_tile: array<Operand, ROWS * PITCH>
// Matrices have no element access, so sums pass through here, 16 narrow rows at a time.
#shared finished: array<f32, 16u * 64u>

fn operands(value: vec4f) -> vec4<Operand> {
#if ROUNDS
    return vec4h(clamp(value, vec4f(-65504.0), vec4f(65504.0)));
#else
    return value;
#end
}

fn put_wide(row: u32, column: u32, value: vec4f) {
    let converted = operands(value);
#unroll i < 4
    shmem.wide_tile[PITCH * row + 4u * column + i] = converted[i];
#end
}

fn put_narrow(row: u32, column: u32, value: vec4f) {
    let converted = operands(value);
#unroll i < 4
    shmem.narrow_tile[PITCH * row + 4u * column + i] = converted[i];
#end
}

// Every thread has the same `rows`, but naga assumes that no argument is uniform, and would refuse cooperative matrices in a
// branch on it.
@diagnostic(off, derivative_uniformity)
fn tile_sums(source: Source, cols: u32, rows: u32, thread: Thread) -> Sums {
    let first_wide = thread.subgroup % PARTS * (64u / PARTS);
#repeat j < ROWS / SIDE
#repeat b < BLOCKS_WIDE
    var sums${j}_${b} = coop_mat${SIDE}x${SIDE}<f32, C>();
#end
#end

    for (var first = 0u; first < cols; first += 32u) {
        fill_tiles(source, first, thread.index);
        barrier();
#unroll k < 32 / SIDE
#repeat b < BLOCKS_WIDE
        let w${b} = coopLoad<coop_mat${SIDE}x${SIDE}<Operand, B>>(&shmem.wide_tile[PITCH * (first_wide + ${SIDE * b}u) + SIDE * k], PITCH);
#end
#repeat j < ROWS / SIDE
        if ${SIDE * j}u < rows {
            let v = coopLoadT<coop_mat${SIDE}x${SIDE}<Operand, A>>(&shmem.narrow_tile[${PITCH * SIDE * j}u + SIDE * k], PITCH);
#repeat b < BLOCKS_WIDE
            sums${j}_${b} = coopMultiplyAdd(v, w${b}, sums${j}_${b});
#end
        }
#end
#end
        barrier();
    }

    var sums: Sums;
#unroll turn < ROWS / 16
#repeat j < 16 / SIDE
#repeat b < BLOCKS_WIDE
    coopStoreT(sums${16 / SIDE * turn + j}_${b}, &shmem.finished[${64 * SIDE * j + SIDE * b}u + first_wide], 64u);
#end
#end
    barrier();
#unroll half < 2
    let at = 64u * (8u * half + thread.index / 16u) + thread.index % 16u;
    sums[2u * turn + half] = vec4f(shmem.finished[at], shmem.finished[at + 16u], shmem.finished[at + 32u], shmem.finished[at + 48u]);
#end
    barrier();
#end
    return sums;
}
