// `tile_sums` in registers: a thread reads four wide vectors, and uses them for each of its narrow rows.

struct Thread {
    @builtin(local_invocation_index) index: u32,
}

// A column of vectors is contiguous, and padded by one, so that neither reads nor writes have bank conflicts.
#shared wide_tile: array<vec4f, 8u * (WIDE_ROWS + 1u)>
#shared narrow_tile: array<vec4f, NARROW_COLS / 4u * (ROWS + 1u)>

fn put_wide(row: u32, column: u32, value: vec4f) {
    shmem.wide_tile[(WIDE_ROWS + 1u) * column + row] = value;
}

fn put_narrow(row: u32, column: u32, value: vec4f) {
    shmem.narrow_tile[(ROWS + 1u) * column + row] = value;
}

fn tile_sums(source: Source, cols: u32, rows: u32, thread: Thread) -> Sums {
    var sums = Sums();
    for (var first = 0u; first < cols; first += 32u) {
        fill_tiles(source, first, thread.index);
        barrier();
        let wide = thread.index % QUARTER;
        let narrow = (ROWS + 1u) * (first % NARROW_COLS / 4u) + thread.index / QUARTER;
#unroll k < 8
#repeat m < 4
        let w${m} = shmem.wide_tile[wide + ${(WIDE_ROWS + 1) * k}u + QUARTER * ${m}u];
#end
        let w = transpose(mat4x4f(w0, w1, w2, w3));
#unroll block < ROWS / 16
        if block == 0u || 16u * block < rows {
#unroll i < 16 / ROW_STEP
            const j = 16u / ROW_STEP * block + i;
            let v = shmem.narrow_tile[narrow + (ROWS + 1u) * k + ROW_STEP * j];
            sums[j] = fma(w[3], v.wwww, fma(w[2], v.zzzz, fma(w[1], v.yyyy, fma(w[0], v.xxxx, sums[j]))));
#end
        }
#end
#end
        barrier();
    }
    return sums;
}
