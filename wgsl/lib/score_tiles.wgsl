// The indexer's scores as tiled GEMMs of 64 keys by ROWS heads. The heads' queries are staged in workgroup memory once, with
// RoPE applied, for all of the workgroup's KEY_TILES tiles of keys.
#define TILE 64 * KEY_TILES
// With matrices of F32, the tiles for 64 heads would exceed Apple's 32 KiB.
#if HEADS > 32 && 64 * QUERY_BYTES <= STAGING_BYTES && (ROUNDS || !SIDE)
#define ROWS 64
#elif HEADS > 16 && 32 * QUERY_BYTES <= STAGING_BYTES
#define ROWS 32
#else
#define ROWS 16
#end
#define THREADS 128 + 128 * (SIDE && ROUNDS && BROAD_SUBGROUPS)
#include "lib/barrier.wgsl"
#include "lib/tiles.wgsl"
// The keys of which the workgroup loads one vector for each thread.
#define FILL_KEYS THREADS / 8

struct Source { keys: array<Spot, 64u / FILL_KEYS> }

#shared partials: array<vec4f, THREADS>  // each thread's sums over its heads, for four keys

fn stage_queries(job: Job, first_head: u32, thread: u32) {
    const VECTORS = NARROW_COLS / 4u;
    for (var i = thread; i < ROWS * VECTORS; i += THREADS) {
        let column = i % VECTORS;
        let vector = query(job, first_head + i / VECTORS, min(column, COLUMNS - 1u));
        put_narrow(i / VECTORS, column, select(vec4f(), vector, column < COLUMNS));
    }
}

// Past a key's end it repeats its last vector, which meets the queries' zeros.
fn fill_tiles(source: Source, first: u32, thread: u32) {
    let column = min(first / 4u + thread % 8u, COLUMNS - 1u);
#unroll i < 64 / FILL_KEYS
#if NATIVE_F16 && STORAGE == 1
    put_wide_operands(FILL_KEYS * i + thread / 8u, thread % 8u, element(source.keys[i], column));
#else
    put_wide(FILL_KEYS * i + thread / 8u, thread % 8u, load_vector(source.keys[i], column));
#end
#end
}

fn score(job: Job, thread: Thread) {
    let entries = min(TILE, job.end - job.first);
    for (var first_head = 0u; first_head < HEADS; first_head += ROWS) {
        stage_queries(job, first_head, thread.index);
        var head_weights: array<f32, ROWS / ROW_STEP>;
#unroll j < ROWS / ROW_STEP
        head_weights[j] = weight_of(job, first_head + ROW_STEP * j + thread.index / 16u);
#end
        for (var first = 0u; first < entries; first += 64u) {
            var source: Source;
#unroll i < 64 / FILL_KEYS
            source.keys[i] = key_of(job, first + FILL_KEYS * i + thread.index / 8u);
#end
            let dots = tile_sums(source, 4u * COLUMNS, ROWS, thread);
            var partial = vec4f();
#unroll j < ROWS / ROW_STEP
            partial = fma(vec4f(head_weights[j]), max(dots[j], vec4f()), partial);
#end
            shmem.partials[thread.index] = partial;
            barrier();
            if thread.index < min(64u, entries - first) {
                var sum = vec4f();
#unroll i < ROW_STEP
                sum += shmem.partials[16u * i + thread.index % 16u];
#end
                add_score(job, first + thread.index, sum[thread.index / 16u], first_head == 0u);
            }
        }
    }
}
