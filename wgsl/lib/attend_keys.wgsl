// Attention without tiles, for up to four queries that share each key that is loaded. The four lanes of a vector stand for
// the queries.
//
// For each stretch of keys, each team of TEAM threads first scores TEAM keys, reading neighbouring vectors of each. Then
// each thread adds up one vector of the values. If heads are narrow, that leaves threads over, so CREWS groups of COLUMNS
// threads share the values among them.
#default TEAM 1
#define THREADS STRETCH
#define STAGED THREADS + APPENDED * TURNED
#define CREWS THREADS / COLUMNS
#if ACROSS
#define TILE_ROWS 4
#define TILE_HEADS 1
#else
#define TILE_ROWS 1
// The fewest tiles that hold the heads, and the smallest size for so many: Qwen2's groups of 5 and 7 take 3 and 4.
#define TILES (SHARING + 3) / 4
#define TILE_HEADS (SHARING + TILES - 1) / TILES
#end
#define TILE TILE_ROWS * TILE_HEADS
#include "lib/barrier.wgsl"
#include "lib/reduce.wgsl"

#shared staged: array<vec4f, TILE * STAGED>    // the queries; at the end, each thread's sums
#shared weights: array<vec4f, TEAM * THREADS>  // for each key its team's sums, then its weight
#shared places: array<Spot, THREADS>           // where the keys lie

// Brings the queries into workgroup memory. Returns what each query's logits are multiplied by.
fn stage_queries(job: Job, thread: Thread) -> vec4f {
    var squares = vec4f();
    for (var column = thread.index; column < KEY_COLUMNS; column += THREADS) {
#unroll h < TILE
        let query_vector = query(job, h, column);
        squares[h] += query_squares(job, h, column, query_vector);
        shmem.staged[h * KEY_COLUMNS + column] = query_vector;
#end
    }
#if NORMED
    squares = workgroup_sum(thread, squares);
#end
    return vec4f(logit_factor(squares.x), logit_factor(squares.y), logit_factor(squares.z), logit_factor(squares.w));
}

// The products of the thread's key with each query.
fn score(thread: u32, stretch: Stretch) -> vec4f {
    let first = thread / TEAM * TEAM;
    var dots = array<vec4f, TEAM>();
#unroll list < LISTS
    if is_from_list(stretch, list) && first < stretch.count {
        for (var c = thread % TEAM; c < KEY_COLUMNS; c += TEAM) {
#unroll i < TEAM
            let key = load_vector(in_list(list, shmem.places[first + i]), c);
#unroll h < TILE
            dots[i][h] += dot(shmem.staged[h * KEY_COLUMNS + c], key);
#end
#end
        }
    }
#end
#if TEAM > 1
#unroll i < TEAM
    shmem.weights[thread % TEAM * THREADS + first + i] = dots[i];
#end
    barrier();
    dots[0] = vec4f();
#unroll i < TEAM
    dots[0] += shmem.weights[i * THREADS + thread];
#end
#end
    return dots[0];
}

fn attend(job: Job, thread: Thread) {
    let factor = stage_queries(job, thread);
    let column = thread.index % COLUMNS;
    let crew = thread.index / COLUMNS;

    var peak = vec4f(MASKED);
    var total = vec4f();  // the sum of this thread's softmax weights
    var sums: array<vec4f, TILE>;
#unroll h < TILE
    peak[h] = first_softmax(job, h).x;
    if thread.index == 0u { total[h] = first_softmax(job, h).y; }
#end

    for (var index = job.split; stretch_of(job, index).count > 0u; index += SPLITS) {
        let stretch = stretch_of(job, index);
        shmem.places[thread.index] = locate(job, stretch, thread.index);
        barrier();
        let logits = select(vec4f(MASKED), score(thread.index, stretch) * factor, thread.index < stretch.count);
        let new_peak = max(peak, workgroup_max(thread, logits));
        let rescale = exp(peak - new_peak);
        let weight = exp(logits - new_peak);
        peak = new_peak;
        total = fma(total, rescale, weight);
        shmem.weights[thread.index] = weight;
        barrier();

#unroll h < TILE
        sums[h] *= rescale[h];
#end
#unroll list < LISTS
        if is_from_list(stretch, list) && crew < CREWS {
            // Unrolled, so that TEAM loads are in flight at once.
            for (var first = crew; first < stretch.count; first += TEAM * CREWS) {
#unroll turn < TEAM
                let i = min(first + turn * CREWS, THREADS - 1u);
                let value = load_vector(in_list(list, shmem.places[i]), p.value_column / 4u + column);
                let shares = select(vec4f(), shmem.weights[i], first + turn * CREWS < THREADS);
#unroll h < TILE
                sums[h] = fma(vec4f(shares[h]), value, sums[h]);
#end
#end
            }
        }
#end
        barrier();
    }

    total = workgroup_sum(thread, total);
#if CREWS > 1
    // If the job had no keys, no barrier has run since the queries were staged.
    barrier();
#unroll h < TILE
    shmem.staged[h * THREADS + thread.index] = sums[h];
#end
    barrier();
#end
    if crew > 0u { return; }
#unroll h < TILE
    for (var other = 1u; other < CREWS; other++) {
        sums[h] += shmem.staged[h * THREADS + other * COLUMNS + column];
    }
    finish(job, h, column, sums[h], vec2f(peak[h], total[h]));
#end
}
