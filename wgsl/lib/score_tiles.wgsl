// The indexer's scores as a tiled GEMM: 64 keys by up to 64 heads, which share each key that is loaded.
#define TILE 64
#if HEADS > 32
#define ROWS 64
#else
#define ROWS 32
#end
#include "lib/barrier.wgsl"
#include "lib/tiles.wgsl"

struct Source { job: Job, first_head: u32, keys: array<Spot, 4> }

#shared eighths: array<vec4f, THREADS>  // each thread's sum over its eighth of the heads

fn fill_tiles(source: Source, first: u32, thread: u32) {
    let column = min(first / 4u + thread % 8u, COLUMNS - 1u);
    let inside = f32(first / 4u + thread % 8u < COLUMNS);
#unroll i < 4
    put_wide(16u * i + thread / 8u, thread % 8u, load_vector(source.keys[i], column));
#end
#unroll i < ROWS / 16
    let head = 16u * i + thread / 8u;
    put_narrow(head, thread % 8u, inside * query(source.job, source.first_head + head, column));
#end
}

fn score(job: Job, thread: Thread) -> f32 {
    var source = Source(job, 0u, array<Spot, 4>());
#unroll i < 4
    source.keys[i] = key_of(job, 16u * i + thread.index / 8u);
#end
    var partial = vec4f();
    for (var done = 0u; done < HEADS; done += ROWS) {
        source.first_head = done;
        let dots = tile_sums(source, 4u * COLUMNS, ROWS, thread);
#unroll j < ROWS / 8
        partial = fma(vec4f(weight_of(job, done + 8u * j + thread.index / 16u)), max(dots[j], vec4f()), partial);
#end
    }
    shmem.eighths[thread.index] = partial;
    barrier();
    var sum = vec4f();
#unroll i < 8
    sum += shmem.eighths[16u * i + thread.index % 16u];
#end
    return sum[thread.index / 16u % 4u];
}
