// The tiles and the two GEMMs of `attend_tiles.wgsl`, in registers and in F32.

struct Thread {
    @builtin(local_invocation_index) index: u32,
}

// An F16 cache's values stay packed, which halves the tile.
#if STORAGE == 1
alias KeyVector = Element;
#else
alias KeyVector = vec4f;
#end
// One vector more than a chunk, which avoids bank conflicts in workgroup memory.
#define PITCH CHUNK + 1

// Key 4 c + m is in row 16 m + c, so that a team reads neighbouring rows.
#shared key_tile: array<KeyVector, KEYS * PITCH>  // keys, then values
#shared query_tile: array<vec4f, ROWS * PITCH>    // queries, then softmax weights

// Copies a vector from the KV cache to the key tile.
fn put_key(key: u32, tile_column: u32, spot: Spot, column: u32) {
    let at = PITCH * (key % 4u * 16u + key / 4u) + tile_column;
#if STORAGE == 1
    shmem.key_tile[at] = element(spot, column);
#else
    shmem.key_tile[at] = load_vector(spot, column);
#end
}

fn put_query(h: u32, tile_column: u32, value: vec4f) {
    shmem.query_tile[PITCH * h + tile_column] = value;
}

// One vector of each of the keys from 4 * quad on, as the columns of a matrix.
fn four_keys(quad: u32, tile_column: u32) -> mat4x4f {
    var keys: mat4x4f;
#unroll m < 4
    let stored = shmem.key_tile[PITCH * (16u * m + quad) + tile_column];
#if STORAGE == 1
    keys[m] = vec4f(unpack2x16float(stored.x), unpack2x16float(stored.y));
#else
    keys[m] = stored;
#end
#end
    return keys;
}

// `sum + matrix * vector`, as one chain of operations for every query.
fn add_product(sum: vec4f, matrix: mat4x4f, vector: vec4f) -> vec4f {
    return fma(matrix[3], vector.wwww, fma(matrix[2], vector.zzzz, fma(matrix[1], vector.yyyy, fma(matrix[0], vector.xxxx, sum))));
}

// The logits of a thread's four keys. It starts with a barrier, after which it reads the keys' places.
fn block_logits(job: Job, stretch: Stretch, queries: Queries, thread: Thread) -> Vectors {
    var logits = Vectors();
    for (var chunk = 0u; chunk < KEY_CHUNKS; chunk++) {
        barrier();
        fill_logit_tiles(job, stretch, queries, chunk, thread.index);
        barrier();
        for (var column = 0u; column < min(CHUNK, KEY_COLUMNS - CHUNK * chunk); column++) {
            let keys = transpose(four_keys(thread.index % 16u, column));
#unroll j < SHARE
            logits[j] = add_product(logits[j], keys, shmem.query_tile[PITCH * team_query(thread.index, j) + column]);
#end
        }
    }
    return logits;
}

// The product of the softmax weights and a chunk of the values, once all threads have filled the tiles.
fn weighted_values(thread: Thread) -> ChunkSums {
    var sums = ChunkSums();
    barrier();
    for (var quad = 0u; quad < KEYS / 4u; quad++) {
#unroll v < CHUNK_VECTORS
        let values = four_keys(quad, 16u * v + thread.index % 16u);
#unroll j < SHARE
        sums[v][j] = add_product(sums[v][j], values, shmem.query_tile[PITCH * team_query(thread.index, j) + quad]);
#end
#end
    }
    barrier();
    return sums;
}
