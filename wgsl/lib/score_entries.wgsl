// The indexer's scores, with one thread per entry. BATCH query heads at a time lie in workgroup memory, so a key is loaded
// once for each batch.
#define TILE 128
#define THREADS TILE
#if COLUMNS > 32
#define BATCH 4
#else
#define BATCH 16
#end
#include "lib/barrier.wgsl"

struct Thread {
    @builtin(local_invocation_index) index: u32,
}

#shared queries: array<vec4f, BATCH * COLUMNS>

fn score(job: Job, thread: Thread) {
    let key = key_of(job, thread.index);
    var sum = 0.0;
    for (var done = 0u; done < HEADS; done += BATCH) {
        for (var i = thread.index; i < BATCH * COLUMNS; i += THREADS) {
            shmem.queries[i] = query(job, done + i / COLUMNS, i % COLUMNS);
        }
        barrier();
        if job.first + thread.index < job.end {
            var dots = array<f32, BATCH>();
            for (var column = 0u; column < COLUMNS; column++) {
                let k = load_vector(key, column);
#unroll h < BATCH
                dots[h] += dot(shmem.queries[h * COLUMNS + column], k);
#end
            }
#unroll h < BATCH
            sum = fma(weight_of(job, done + h), max(dots[h], 0.0), sum);
#end
        }
        barrier();
    }
    if job.first + thread.index < job.end { add_score(job, thread.index, sum, true); }
}
