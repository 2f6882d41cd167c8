// The tiles and the two GEMMs of `attend_tiles.wgsl`, in cooperative matrices with F16 operands. Each of four subgroups
// takes a quarter of the keys in the first GEMM, and a quarter of the chunk in the second.
#include "lib/matrices.wgsl"
#define PITCH 4 * CHUNK + PADDING
#define PRODUCT_PITCH 4 * CHUNK + 4

#shared key_tile: array<Operand, KEYS * PITCH>    // keys, then values
#shared query_tile: array<Operand, ROWS * PITCH>  // queries, then softmax weights
// Matrices have no element access, so the results of both GEMMs pass through here.
#shared products: array<f32, ROWS * PRODUCT_PITCH>

// Copies a vector from the KV cache to the key tile.
fn put_key(key: u32, tile_column: u32, spot: Spot, column: u32) {
#if STORAGE == 1
    let operands = element(spot, column);
#else
    let operands = saturated(load_vector(spot, column));
#end
#unroll i < 4
    shmem.key_tile[PITCH * key + 4u * tile_column + i] = operands[i];
#end
}

fn put_query(h: u32, tile_column: u32, value: vec4f) {
    let operands = saturated(value);
#unroll i < 4
    shmem.query_tile[PITCH * h + 4u * tile_column + i] = operands[i];
#end
}

// A thread's v-th vector of the last GEMM's results.
fn take_products(v: u32, thread: u32) -> Vectors {
    var vectors: Vectors;
#unroll j < SHARE
    let at = PRODUCT_PITCH * team_query(thread, j) + 4u * (16u * v + thread % 16u);
    vectors[j] = vec4f(shmem.products[at], shmem.products[at + 1u], shmem.products[at + 2u], shmem.products[at + 3u]);
#end
    return vectors;
}

// The logits of a thread's four keys. It starts with a barrier, after which it reads the keys' places. The attribute lets
// naga accept cooperative matrices in a loop, whose counter it does not see to be uniform.
@diagnostic(off, derivative_uniformity)
fn block_logits(job: Job, stretch: Stretch, queries: Queries, thread: Thread) -> Vectors {
    let first_key = thread.subgroup % PARTS * (KEYS / PARTS);
#repeat j < ROWS / SIDE
#repeat b < KEYS / PARTS / SIDE
    var logits${j}_${b} = coop_mat${SIDE}x${SIDE}<f32, C>();
#end
#end
    for (var chunk = 0u; chunk < KEY_CHUNKS; chunk++) {
        barrier();
        fill_logit_tiles(job, stretch, queries, chunk, thread.index);
        barrier();
#unroll k < 4 * CHUNK / SIDE
        if is_in_head(CHUNK_VECTORS * chunk + SIDE * k / 64u, KEY_VECTORS) {
#repeat b < KEYS / PARTS / SIDE
            let keys${b} = coopLoad<coop_mat${SIDE}x${SIDE}<Operand, B>>(&shmem.key_tile[PITCH * (first_key + ${SIDE * b}u) + SIDE * k], PITCH);
#end
#unroll j < ROWS / SIDE
            let rows = coopLoadT<coop_mat${SIDE}x${SIDE}<Operand, A>>(&shmem.query_tile[PITCH * SIDE * j + SIDE * k], PITCH);
#repeat b < KEYS / PARTS / SIDE
            logits${j}_${b} = coopMultiplyAdd(rows, keys${b}, logits${j}_${b});
#end
#end
        }
#end
    }
#repeat j < ROWS / SIDE
#repeat b < KEYS / PARTS / SIDE
    coopStoreT(logits${j}_${b}, &shmem.products[${PRODUCT_PITCH * SIDE * j + SIDE * b}u + first_key], PRODUCT_PITCH);
#end
#end
    barrier();
    return take_products(0u, thread.index);
}

// The product of the softmax weights and a chunk of the values, once all threads have filled the tiles.
fn weighted_values(thread: Thread) -> ChunkSums {
    let first_value = thread.subgroup % PARTS * (4u * CHUNK / PARTS);
#repeat j < ROWS / SIDE
#repeat b < 4 * CHUNK / PARTS / SIDE
    var sums${j}_${b} = coop_mat${SIDE}x${SIDE}<f32, C>();
#end
#end
    barrier();
#unroll k < KEYS / SIDE
#repeat b < 4 * CHUNK / PARTS / SIDE
    let values${b} = coopLoadT<coop_mat${SIDE}x${SIDE}<Operand, B>>(&shmem.key_tile[PITCH * SIDE * k + first_value + ${SIDE * b}u], PITCH);
#end
#unroll j < ROWS / SIDE
    let weights = coopLoadT<coop_mat${SIDE}x${SIDE}<Operand, A>>(&shmem.query_tile[PITCH * SIDE * j + SIDE * k], PITCH);
#repeat b < 4 * CHUNK / PARTS / SIDE
    sums${j}_${b} = coopMultiplyAdd(weights, values${b}, sums${j}_${b});
#end
#end
#end
#repeat j < ROWS / SIDE
#repeat b < 4 * CHUNK / PARTS / SIDE
    coopStoreT(sums${j}_${b}, &shmem.products[${PRODUCT_PITCH * SIDE * j + SIDE * b}u + first_value], PRODUCT_PITCH);
#end
#end
    barrier();
    var sums: ChunkSums;
#unroll v < CHUNK_VECTORS
    sums[v] = take_products(v, thread.index);
#end
    return sums;
}
