// Attention for up to four queries, which share each key that is loaded; a vector's lanes stand for them.
//
// For each stretch, a TEAM of threads first scores as many keys, reading neighbouring vectors of each. Then a thread adds
// up one vector of the values. Narrow heads leave threads over, so several crews share those.
#default TEAM 1
#define THREADS STRETCH
#define STAGED THREADS + APPENDED * TURNED
#define CREWS THREADS / COLUMNS
#if ALIKE % 4 == 0
#define TILE 4
#elif ALIKE % 3 == 0
#define TILE 3
#else
#define TILE 2 - ALIKE % 2
#end
#include "lib/barrier.wgsl"
#include "lib/reduce.wgsl"

#shared staged: array<vec4f, TILE * STAGED>    // the queries; at the end, each thread's sums
#shared weights: array<vec4f, TEAM * THREADS>  // for each key its team's sums, then its weight
#shared places: array<Spot, THREADS>           // where the keys lie

// Returns the factor of each head's logits.
fn stage_queries(job: Job, thread: Thread) -> vec4f {
    var squares = vec4f();
    for (var column = thread.index; column < KEY_COLUMNS; column += THREADS) {
#unroll h < TILE
        let own = query(job, h, column);
        squares[h] += dot(own, own);
        shmem.staged[h * KEY_COLUMNS + column] = own;
#end
    }
#if NORMED
    squares = workgroup_sum(thread, squares);
#end
    return vec4f(logit_factor(squares.x), logit_factor(squares.y), logit_factor(squares.z), logit_factor(squares.w));
}

// The products of the thread's key with each query.
fn score(thread: u32, count: u32) -> vec4f {
    let first = thread / TEAM * TEAM;
    var dots = array<vec4f, TEAM>();
    for (var c = thread % TEAM; c < KEY_COLUMNS && first < count; c += TEAM) {
#unroll i < TEAM
        let key = load_vector(shmem.places[first + i], c);
#unroll h < TILE
        dots[i][h] += dot(shmem.staged[h * KEY_COLUMNS + c], key);
#end
#end
    }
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
    var total = vec4f();  // of this thread's weights
    var sums: array<vec4f, TILE>;
#unroll h < TILE
    peak[h] = first_softmax(job, h).x;
    if thread.index == 0u { total[h] = first_softmax(job, h).y; }
#end

    for (var index = job.split; stretch_of(job, index).count > 0u; index += SPLITS) {
        let stretch = stretch_of(job, index);
        shmem.places[thread.index] = locate(job, stretch, thread.index);
        barrier();
        let logits = select(vec4f(MASKED), score(thread.index, stretch.count) * factor, thread.index < stretch.count);
        let higher = max(peak, workgroup_max(thread, logits));
        let fade = exp(peak - higher);
        let weight = exp(logits - higher);
        peak = higher;
        total = fma(total, fade, weight);
        shmem.weights[thread.index] = weight;
        barrier();

#unroll h < TILE
        sums[h] *= fade[h];
#end
        // TEAM loads are under way at once.
        for (var first = crew; first < stretch.count && crew < CREWS; first += TEAM * CREWS) {
#unroll turn < TEAM
            let i = min(first + turn * CREWS, THREADS - 1u);
            let value = load_vector(shmem.places[i], p.value_column / 4u + column);
            let shares = select(vec4f(), shmem.weights[i], first + turn * CREWS < THREADS);
#unroll h < TILE
            sums[h] = fma(vec4f(shares[h]), value, sums[h]);
#end
#end
        }
        barrier();
    }

    total = workgroup_sum(thread, total);
#if CREWS > 1
    // With no stretch, nothing has yet stood between staging the queries and this.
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
