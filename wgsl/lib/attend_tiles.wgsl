// Attention for ROWS queries as two tiled GEMMs, 64 keys at a time: keys by queries, then values by softmax weights.
#define TILE ROWS
#define CHUNKS (COLUMNS + 15) / 16
#include "lib/barrier.wgsl"
#include "lib/tiles.wgsl"

// What to load into the tiles: `chunk` numbers a group of 64 channels of the values, or is CHUNKS for the keys.
struct Source { job: Job, chunk: u32 }

#shared places: array<Spot, 64>
#shared weights: array<f32, ROWS * 65u>  // each head's logits, then its weights; padded against bank conflicts
#shared factors: array<f32, ROWS>        // what each head's logits are multiplied by
#shared softmaxes: array<vec3f, ROWS>    // each head's max logit, sum of weights, and rescale factor for its sums

fn fill_tiles(source: Source, first: u32, thread: u32) {
    let tile_column = thread % 8u;
    if source.chunk == CHUNKS {
        let column = min(first / 4u + tile_column, KEY_COLUMNS - 1u);
        let inside = f32(first / 4u + tile_column < KEY_COLUMNS);
#unroll i < 4
        let key = 16u * i + thread / 8u;
        put_wide(key, tile_column, load_vector(shmem.places[key], column));
#end
#unroll i < ROWS / 16
        let h = 16u * i + thread / 8u;
        put_narrow(h, tile_column, inside * shmem.factors[h] * query(source.job, h, column));
#end
        return;
    }

    // Wide row 16 m + c is lane m of vector c, so a thread's sums are one vector of a head.
    let column = p.value_column / 4u + min(16u * source.chunk + thread % 16u, COLUMNS - 1u);
    var values: mat4x4f;
#unroll i < 4
    values[i] = load_vector(shmem.places[first + thread / 16u * 4u + i], column);
#end
    values = transpose(values);
#unroll m < 4
    put_wide(16u * m + thread % 16u, thread / 16u, values[m]);
#end
#unroll i < ROWS / 16
    let h = 16u * i + thread / 8u;
    let at = 65u * h + first + 4u * tile_column;
    put_narrow(h, tile_column, vec4f(shmem.weights[at], shmem.weights[at + 1u], shmem.weights[at + 2u], shmem.weights[at + 3u]));
#end
}

fn start(job: Job, thread: u32) {
    const TEAM = THREADS / ROWS;
    var squares = 0.0;
    for (var column = thread % TEAM; column < NORMED * COLUMNS; column += TEAM) {
        squares += query_squares(job, thread / TEAM, column, query(job, thread / TEAM, column));
    }
    shmem.weights[thread] = squares;
    barrier();
    if thread < ROWS {
        squares = 0.0;
#unroll i < THREADS / ROWS
        squares += shmem.weights[TEAM * thread + i];
#end
        shmem.factors[thread] = logit_factor(squares);
        shmem.softmaxes[thread] = vec3f(first_softmax(job, thread), 0.0);
    }
    barrier();
}

// One step of the online softmax: turns a head's logits into weights. One thread is enough, since this is a hundredth of the
// GEMMs' work.
fn weigh(h: u32, count: u32) {
    let before = shmem.softmaxes[h];
    var peak = before.x;
    for (var i = 0u; i < count; i++) {
        peak = max(peak, shmem.weights[65u * h + i]);
    }
    let rescale = exp(before.x - peak);
    var total = before.y * rescale;
    for (var i = 0u; i < 64u; i++) {
        let weight = exp(select(MASKED, shmem.weights[65u * h + i] - peak, i < count));
        shmem.weights[65u * h + i] = weight;
        total += weight;
    }
    shmem.softmaxes[h] = vec3f(peak, total, rescale);
}

fn attend(job: Job, thread: Thread) {
    let quad = thread.index % 16u;
    let lane = thread.index / 16u;
    var sums: array<Sums, CHUNKS>;
    start(job, thread.index);

    for (var index = job.split; stretch_of(job, index).count > 0u; index += SPLITS) {
        let stretch = stretch_of(job, index);
        for (var done = 0u; done < stretch.count; done += 64u) {
            let count = min(64u, stretch.count - done);
            if thread.index < 64u { shmem.places[thread.index] = locate(job, stretch, done + thread.index); }
            barrier();
            let logits = tile_sums(Source(job, CHUNKS), 4u * KEY_COLUMNS, ROWS, thread);
#unroll j < ROWS / 8
#unroll m < 4
            shmem.weights[65u * (8u * j + lane) + 16u * m + quad] = logits[j][m];
#end
#end
            barrier();
            if thread.index < ROWS { weigh(thread.index, count); }
            barrier();
            for (var chunk = 0u; chunk < CHUNKS; chunk++) {
                let more = tile_sums(Source(job, chunk), count, ROWS, thread);
                // Constant indices keep the sums in registers.
#unroll c < CHUNKS
                if c == chunk {
#unroll j < ROWS / 8
                    sums[c][j] = fma(sums[c][j], shmem.softmaxes[8u * j + lane].zzzz, more[j]);
#end
                }
#end
            }
        }
    }

#unroll c < CHUNKS
    if 16u * c + quad < COLUMNS {
#unroll j < ROWS / 8
        finish(job, 8u * j + lane, 16u * c + quad, sums[c][j], shmem.softmaxes[8u * j + lane].xy);
#end
    }
#end
}
