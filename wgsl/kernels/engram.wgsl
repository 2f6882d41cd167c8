// Engram: adds a value from the n-gram memory to each residual stream, gated by how well its key matches the stream.
// out = stream + sigmoid(±sqrt(max(|m|, 1e-6))) * value, where m = Σ gate * norm(stream) * norm(key) / sqrt(width).
// One workgroup per stream and row.
#variant subgroup on=hardware needs=subgroups SUBGROUPS=1 THREADS=256
#variant software on=software THREADS=16
#variant baseline THREADS=128

#include "lib/math.wgsl"
#include "lib/reduce.wgsl"
#include "lib/view.wgsl"

struct Params { streams: View, memory: View, out: View, n: u32, width: u32, eps: f32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> streams: array<vec4f>;          // [rows, n, width]
@group(0) @binding(auto) var<storage> memory: array<vec4f>;           // [rows, n keys and the value, width]
@group(0) @binding(auto) var<storage> gate: array<vec4f>;             // [n, width]
@group(0) @binding(auto) var<storage, read_write> out: array<vec4f>;  // as streams

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    let columns = p.width / 4u;
    let stream_offset = group.x * columns;
    let stream = vector_at(p.streams, group.y) + stream_offset;
    let keys = vector_at(p.memory, group.y);
    var sums = vec4f();
    for (var c = thread.index; c < columns; c += THREADS) {
        let x = streams[stream + c];
        let key = memory[keys + stream_offset + c];
        sums += vec4f(dot(x, x), dot(key, key), dot(x, key * gate[stream_offset + c]), 0.0);
    }
    sums = workgroup_sum(thread, sums);
    let matched = sums.z * inverse_rms(sums.x, p.width, p.eps) * inverse_rms(sums.y, p.width, p.eps);
    let root = sqrt(max(abs(matched) * inverseSqrt(f32(p.width)), 1e-6));
    let value_weight = vec4f(sigmoid(select(root, -root, matched < 0.0)));
    for (var c = thread.index; c < columns; c += THREADS) {
        out[vector_at(p.out, group.y) + stream_offset + c] = fma(value_weight, memory[keys + p.n * columns + c], streams[stream + c]);
    }
}
