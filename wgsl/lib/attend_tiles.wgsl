// Tiled attention, as in FlashAttention: ROWS queries by a *block* of 64 keys at a time, with an online softmax.
//
// A head may be too wide for workgroup memory, so both GEMMs take it in *chunks* of CHUNK vectors. Each chunk has two
// barriers in each GEMM, and a block has up to two more: 18 for DeepSeek-V4's heads of 512 values.
//
// Sixteen threads are a *team*, which owns SHARE queries. A thread has the logits of four of the block's keys, and every
// sixteenth vector of the results. So the softmax's state stays in registers, and a team exchanges only its maxima.
//
// With few heads to a KV head, the tile takes several rows of a sequence, and masks the keys that a row cannot see. Such a key
// adds exactly nothing, and blocks start at multiples of 64, so a row's bits do not depend on the tile's other rows.
//
// `attend_matrices.wgsl` and `attend_registers.wgsl` have the tiles and the GEMMs.
#if MATRICES
// Four subgroups.
#define THREADS 128 + 128 * BROAD_SUBGROUPS
#else
// Fewer threads would each have so many sums that they spill on an Apple GPU.
#define THREADS 256
#end
#define TEAMS THREADS / 16
#define SHARE ROWS / TEAMS
#define KEYS 64

#define TILE ROWS
#if SHARING < ROWS
#define TILE_HEADS SHARING
#else
#define TILE_HEADS ROWS
#end
#if SHARES_ACROSS_ROWS
#define TILE_ROWS ROWS / TILE_HEADS
#else
#define TILE_ROWS 1
#end

// As wide as 32 KiB of workgroup memory allow, which takes a tile of keys in F16.
#define CHUNK 16 + 16 * (ROWS == 16 && (MATRICES || STORAGE == 1))
#define KEY_CHUNKS (KEY_COLUMNS + CHUNK - 1) / CHUNK
#define VALUE_CHUNKS (COLUMNS + CHUNK - 1) / CHUNK
// A thread's vectors in a chunk, a key and a value.
#define CHUNK_VECTORS CHUNK / 16
#define KEY_VECTORS (KEY_COLUMNS + 15) / 16
#define VALUE_VECTORS (COLUMNS + 15) / 16
// Narrow queries stay in registers. Wide ones are loaded again for each block.
#define KEEPS_QUERIES KEY_VECTORS <= 2

#include "lib/barrier.wgsl"
#if MATRICES
#include "lib/attend_matrices.wgsl"
#else
#include "lib/attend_registers.wgsl"
#end

// A value or a vector for each of a team's queries.
alias Scalars = array<f32, SHARE>;
alias Vectors = array<vec4f, SHARE>;
// What a thread has of one chunk of the results.
alias ChunkSums = array<Vectors, CHUNK_VECTORS>;

// What a thread holds of its team's queries.
struct Queries {
    factors: Scalars,  // what their logits are multiplied by
#if KEEPS_QUERIES
    vectors: array<Vectors, KEY_VECTORS>,
#end
}

#shared places: array<Spot, KEYS>      // where the block's keys lie
#shared terms: array<f32, ROWS * 16u>  // for each query, a value from each thread of its team

// The tile's query that is the j-th of a thread's team.
fn team_query(thread: u32, j: u32) -> u32 {
    return TEAMS * j + thread / 16u;
}

// The sums or maxima of `values` over a team, in a fixed order. A barrier must come between two calls.
fn team_reduce(thread: u32, values: Scalars, maximum: bool) -> Scalars {
#unroll j < SHARE
    shmem.terms[THREADS * j + thread] = values[j];
#end
    barrier();
    var totals: Scalars;
#unroll j < SHARE
    let first = 16u * team_query(thread, j);
    totals[j] = shmem.terms[first];
#unroll i < 15
    let term = shmem.terms[first + i + 1u];
    totals[j] = select(totals[j] + term, max(totals[j], term), maximum);
#end
#end
    return totals;
}

// Whether a thread's v-th vector of the chunks is among its `vectors` of a head. Only the last chunk can have others.
fn is_in_head(v: u32, vectors: u32) -> bool {
    return vectors % CHUNK_VECTORS == 0u || v < vectors;
}

// A thread's v-th vector of query h, with zeros past the head's end.
fn padded_query(job: Job, h: u32, v: u32, thread: u32) -> vec4f {
    let column = 16u * v + thread % 16u;
    if 16u * (v + 1u) <= FIRST_TURNED { return unrotated_query(job, h, column); }
    if KEY_COLUMNS % 16u == 0u { return query(job, h, column); }
    return select(vec4f(), query(job, h, min(column, KEY_COLUMNS - 1u)), column < KEY_COLUMNS);
}

fn load_queries(job: Job, thread: u32) -> Queries {
    var queries: Queries;
    var squares = Scalars();
#if NORMED
    for (var column = thread % 16u; column < COLUMNS; column += 16u) {
#unroll j < SHARE
        let h = team_query(thread, j);
        squares[j] += query_squares(job, h, column, query(job, h, column));
#end
    }
    squares = team_reduce(thread, squares, false);
    barrier();
#end
#unroll j < SHARE
    queries.factors[j] = logit_factor(squares[j]);
#unroll v < KEEPS_QUERIES * KEY_VECTORS
    queries.vectors[v][j] = queries.factors[j] * padded_query(job, team_query(thread, j), v, thread);
#end
#end
    return queries;
}

// Fills the key tile with a chunk of the block's keys or values, which are `columns` vectors from `start` on in a cache row.
fn fill_key_tile(stretch: Stretch, start: u32, columns: u32, chunk: u32, thread: u32) {
#unroll list < LISTS
    if is_from_list(stretch, list) {
        var spots: array<Spot, KEYS / TEAMS>;
#unroll i < KEYS / TEAMS
        spots[i] = in_list(list, shmem.places[TEAMS * i + thread / 16u]);
#end
#unroll v < CHUNK_VECTORS
        if is_in_head(CHUNK_VECTORS * chunk + v, (columns + 15u) / 16u) {
            let tile_column = 16u * v + thread % 16u;
            var column = CHUNK * chunk + tile_column;
            if columns % 16u != 0u { column = min(column, columns - 1u); }
#unroll i < KEYS / TEAMS
            put_key(TEAMS * i + thread / 16u, tile_column, spots[i], start + column);
#end
        }
#end
    }
#end
}

// Fills both tiles for a chunk of the logits' GEMM.
fn fill_logit_tiles(job: Job, stretch: Stretch, queries: Queries, chunk: u32, thread: u32) {
    fill_key_tile(stretch, 0u, KEY_COLUMNS, chunk, thread);
#unroll i < CHUNK_VECTORS
    let v = CHUNK_VECTORS * chunk + i;
    if is_in_head(v, KEY_VECTORS) {
#unroll j < SHARE
        let h = team_query(thread, j);
#if KEEPS_QUERIES
        let scaled = select(queries.vectors[0][j], queries.vectors[KEY_VECTORS - 1u][j], v > 0u);
#else
        let scaled = queries.factors[j] * padded_query(job, h, v, thread);
#end
        put_query(h, 16u * i + thread % 16u, scaled);
#end
    }
#end
}

// Which of four keys query h attends to. `keys` are their indices in the stretch.
fn mask(job: Job, stretch: Stretch, h: u32, keys: vec4u) -> vec4<bool> {
#if TILE_ROWS > 1
    let entries = job.first_entry + stretch.first + keys;
    let visible = entry_range(row_of(job, h));
    return (entries >= visible.xxxx) & (entries < visible.yyyy);
#else
    return keys < vec4u(stretch.count);
#end
}

// The state of the online softmaxes. `totals` has only this thread's keys, so that a block needs no sum over the team.
struct Softmaxes {
    peaks: Scalars,     // the largest logits so far
    totals: Scalars,    // the sums of the weights, relative to the peaks
    rescales: Scalars,  // what the last block's peaks multiplied all earlier weights by
}

// Takes in the logits of the block that starts at key `first` of the stretch, and puts their weights in the query tile.
fn weigh(job: Job, stretch: Stretch, first: u32, logits: Vectors, before: Softmaxes, thread: u32) -> Softmaxes {
    let keys = first + 4u * (thread % 16u) + vec4u(0u, 1u, 2u, 3u);
    var after: Softmaxes;
#repeat j < SHARE
    let visible${j} = mask(job, stretch, team_query(thread, ${j}u), keys);
    let masked${j} = select(vec4f(MASKED), logits[${j}], visible${j});
    after.peaks[${j}] = max(before.peaks[${j}], max(max(masked${j}.x, masked${j}.y), max(masked${j}.z, masked${j}.w)));
#end
    after.peaks = team_reduce(thread, after.peaks, true);
#unroll j < SHARE
    let peak = after.peaks[j];
    let weights = select(vec4f(), exp(masked${j} - peak), visible${j});
    put_query(team_query(thread, j), thread % 16u, weights);
    // Exactly 1 for a block that is all masked, whatever fast maths makes of `exp`.
    after.rescales[j] = select(1.0, exp(before.peaks[j] - peak), before.peaks[j] < peak);
    after.totals[j] = fma(before.totals[j], after.rescales[j], (weights.x + weights.y) + (weights.z + weights.w));
#end
    return after;
}

fn attend(job: Job, thread: Thread) {
    let queries = load_queries(job, thread.index);
    var sums = array<ChunkSums, VALUE_CHUNKS>();
    var softmaxes: Softmaxes;
#unroll j < SHARE
    let initial = first_softmax(job, team_query(thread.index, j));
    softmaxes.peaks[j] = initial.x;
    softmaxes.totals[j] = select(0.0, initial.y, thread.index % 16u == 0u);
#end

    for (var index = job.split; stretch_of(job, index).count > 0u; index += SPLITS) {
        let stretch = stretch_of(job, index);
        for (var first = 0u; first < stretch.count; first += KEYS) {
            if thread.index < KEYS { shmem.places[thread.index] = locate(job, stretch, first + thread.index); }
            softmaxes = weigh(job, stretch, first, block_logits(job, stretch, queries, thread), softmaxes, thread.index);

            // Backwards, since the keys' last chunk is still in the tile. TURN_BACK means that the keys are the values.
            for (var done = 0u; done < VALUE_CHUNKS; done++) {
                let chunk = VALUE_CHUNKS - 1u - done;
                if done > 0u || TURN_BACK == 0u { fill_key_tile(stretch, p.value_column / 4u, COLUMNS, chunk, thread.index); }
                let products = weighted_values(thread);
                // Constant indices keep the sums in registers.
#unroll c < VALUE_CHUNKS
                if c == chunk {
#unroll v < CHUNK_VECTORS
#unroll j < SHARE
                    sums[c][v][j] = fma(sums[c][v][j], vec4f(softmaxes.rescales[j]), products[v][j]);
#end
#end
                }
#end
            }
        }
    }

    let totals = team_reduce(thread.index, softmaxes.totals, false);
    barrier();
#unroll v < VALUE_VECTORS
    let column = 16u * v + thread.index % 16u;
    if column < COLUMNS {
#unroll j < SHARE
        let sum = sums[v / CHUNK_VECTORS][v % CHUNK_VECTORS][j];
        finish(job, team_query(thread.index, j), column, sum, vec2f(softmaxes.peaks[j], totals[j]));
#end
    }
#end
}
