// `tile_sums` in registers: a thread reads four wide vectors, and uses them for each of its narrow rows.

struct Thread {
    @builtin(local_invocation_index) index: u32,
}

// A column of vectors is contiguous, and padded by one, so that neither reads nor writes have bank conflicts.
#shared wide_tile: array<vec4f, 8u * 65u>
#shared narrow_tile: array<vec4f, 8u * (ROWS + 1u)>

fn put_wide(row: u32, column: u32, value: vec4f) {
    shmem.wide_tile[65u * column + row] = value;
}

fn put_narrow(row: u32, column: u32, value: vec4f) {
    shmem.narrow_tile[(ROWS + 1u) * column + row] = value;
}

fn tile_sums(source: Source, cols: u32, rows: u32, thread: Thread) -> Sums {
    var sums = Sums();
    for (var first = 0u; first < cols; first += 32u) {
        fill_tiles(source, first, thread.index);
        barrier();
        for (var k = 0u; k < 8u; k++) {
            let at = 65u * k + thread.index % 16u;
            let w = transpose(mat4x4f(shmem.wide_tile[at], shmem.wide_tile[at + 16u], shmem.wide_tile[at + 32u], shmem.wide_tile[at + 48u]));
#unroll j < ROWS / 8
            if 8u * j < rows {
                let v = shmem.narrow_tile[(ROWS + 1u) * k + 8u * j + thread.index / 16u];
                sums[j] = fma(w[3], v.wwww, fma(w[2], v.zzzz, fma(w[1], v.yyyy, fma(w[0], v.xxxx, sums[j]))));
            }
#end
        }
        barrier();
    }
    return sums;
}
