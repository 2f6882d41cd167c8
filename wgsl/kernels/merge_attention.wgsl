// The second half of split-K attention for decode: merges the partial softmaxes of `split_attention`, in the order of the
// splits. One workgroup per head and row, one thread per vector.
#variant fallback on=request THREADS=256
#variant baseline

#default THREADS (COLUMNS + 31) / 32 * 32
#include "lib/math.wgsl"
#include "lib/rope.wgsl"
#include "lib/span.wgsl"
#include "lib/view.wgsl"

struct Params { partials: View, y: View, rope: u32, heads: u32, splits: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> partials: array<vec4f>;       // [decode rows, splits, heads, sums + max logit + sum of weights]
@group(0) @binding(auto) var<storage, read_write> y: array<vec4f>;  // [rows, heads, 4 * COLUMNS]

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) column: u32) {
    if column >= COLUMNS { return; }
    // A split that the row does not need adds exactly nothing, so the bucket changes no bit.
    var sums = array<vec4f, SPLITS>();
    var softmaxes: array<vec2f, SPLITS>;
    var peak = MASKED;
#unroll s < SPLITS
    softmaxes[s] = vec2f(MASKED, 0.0);
    if s < p.splits {
        let at = vector_at(p.partials, group.y) + (s * p.heads + group.x) * (COLUMNS + 1u);
        sums[s] = partials[at + column];
        softmaxes[s] = partials[at + COLUMNS].xy;
    }
    peak = max(peak, softmaxes[s].x);
#end
    var result = vec4f();
    var total = 0.0;
#unroll s < SPLITS
    let rescale = exp(softmaxes[s].x - peak);
    result = fma(vec4f(rescale), sums[s], result);
    total = fma(rescale, softmaxes[s].y, total);
#end
    result /= total;

    let index = first_row(OUTPUT_ROWS) + group.y;
#if TURN_BACK
    result = rotate(step_row(index), p.rope, column, result, result, -1.0);
#end
    y[vector_at(p.y, index) + group.x * COLUMNS + column] = result;
}
