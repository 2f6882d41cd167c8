// Attention for ROWS queries as two products of tiles, 64 keys at a time: keys by queries, then values by weights.
#define TILE ROWS
#define CHUNKS (COLUMNS + 15) / 16
#include "lib/barrier.wgsl"
#include "lib/tiles.wgsl"

// `chunk` is 64 channels of the values, or CHUNKS for the keys.
struct Source { job: Job, chunk: u32 }

#shared places: array<Spot, 64>
#shared weights: array<f32, ROWS * 65u>  // each head's logits, then its weights; padded against bank conflicts
#shared factors: array<f32, ROWS>        // of each head's logits
#shared softmaxes: array<vec3f, ROWS>    // with the fade that its sums are due

fn fill_tiles(source: Source, first: u32, thread: u32) {
    let own = thread % 8u;
    if source.chunk == CHUNKS {
        let column = min(first / 4u + own, KEY_COLUMNS - 1u);
        let inside = f32(first / 4u + own < KEY_COLUMNS);
#unroll i < 4
        let key = 16u * i + thread / 8u;
        put_wide(key, own, load_vector(shmem.places[key], column));
#end
#unroll i < ROWS / 16
        let h = 16u * i + thread / 8u;
        put_narrow(h, own, inside * shmem.factors[h] * query(source.job, h, column));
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
    let at = 65u * h + first + 4u * own;
    put_narrow(h, own, vec4f(shmem.weights[at], shmem.weights[at + 1u], shmem.weights[at + 2u], shmem.weights[at + 3u]));
#end
}

fn start(job: Job, thread: u32) {
    const TEAM = THREADS / ROWS;
    var squares = 0.0;
    for (var column = thread % TEAM; column < NORMED * COLUMNS; column += TEAM) {
        let own = query(job, thread / TEAM, column);
        squares += dot(own, own);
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

// From a head's logits to its weights. One thread does for that: it is a hundredth of the products' work.
fn weigh(h: u32, count: u32) {
    let before = shmem.softmaxes[h];
    var peak = before.x;
    for (var i = 0u; i < count; i++) {
        peak = max(peak, shmem.weights[65u * h + i]);
    }
    let fade = exp(before.x - peak);
    var total = before.y * fade;
    for (var i = 0u; i < 64u; i++) {
        let weight = exp(select(MASKED, shmem.weights[65u * h + i] - peak, i < count));
        shmem.weights[65u * h + i] = weight;
        total += weight;
    }
    shmem.softmaxes[h] = vec3f(peak, total, fade);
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
