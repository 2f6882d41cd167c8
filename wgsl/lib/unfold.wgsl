// Hyper-connections (mHC): adds a sublayer's output y into the N residual streams, and mixes the streams with each other.
// out[j] = shares[0][j] * y + Σ shares[1 + i][j] * streams[i].
// y is the sum of the weighted `parts` of CHOICES routed experts, and with UNWEIGHTED of one more. Without PREVIOUS there is no
// sublayer, and out = streams. The kernel's parameters need a view for each binding, and the `width` of a stream.
#include "lib/view.wgsl"

@group(0) @binding(auto) var<storage> streams: array<vec4f>;          // [rows, N, width]
#if PREVIOUS
@group(0) @binding(auto) var<storage> parts: array<vec4f>;            // [rows, CHOICES + UNWEIGHTED, width]
@group(0) @binding(auto) var<storage> shares: array<f32>;             // [rows, 1 + N, N]
#end
#if CHOICES
@group(0) @binding(auto) var<storage> weights: array<f32>;            // [rows, CHOICES]
#end
@group(0) @binding(auto) var<storage, read_write> out: array<vec4f>;  // [rows, N, width]

// One vector of one of a row's new streams.
fn unfolded(row: u32, stream: u32, column: u32) -> vec4f {
    let columns = p.width / 4u;
#if PREVIOUS
    let part = vector_at(p.parts, row) + column;
#if UNWEIGHTED
    // The last part has no weight: it is a shared expert's output, or a dense sublayer's.
    var y = parts[part + CHOICES * columns];
#else
    var y = vec4f();
#end
#unroll c < CHOICES
    y = fma(vec4f(weights[scalar_at(p.weights, row) + c]), parts[part + c * columns], y);
#end
    let share = scalar_at(p.shares, row) + stream;
    var sum = shares[share] * y;
#unroll i < N
    sum = fma(vec4f(shares[share + (1u + i) * N]), streams[vector_at(p.streams, row) + i * columns + column], sum);
#end
    return sum;
#else
    return streams[vector_at(p.streams, row) + stream * columns + column];
#end
}

// Writes the vector with this index, of a row's N * width / 4, and returns it. Past the last, it returns 0.
fn unfold(row: u32, index: u32) -> vec4f {
    let columns = p.width / 4u;
    if index >= N * columns { return vec4f(); }
    let vector = unfolded(row, index / columns, index % columns);
    out[vector_at(p.out, row) + index] = vector;
    return vector;
}
