// Multiplies and adds in F32, to measure how fast that can be: 16 independent chains in each thread.
#define THREADS 256
#define STEPS 1024

@group(0) @binding(auto) var<storage, read_write> data: array<vec4f>;  // all zero

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let factor = data[thread];
    var chains = mat4x4f(data[thread + 1u], data[thread + 2u], data[thread + 3u], data[thread + 4u]);
    for (var step = 0u; step < STEPS; step += 8u) {
#unroll i < 32
        chains[i % 4u] = fma(chains[i % 4u], factor, factor);
#end
    }
    // Never true, which no compiler can know.
    let sum = chains * vec4f(1.0);
    if any(sum != vec4f()) { data[thread] = sum; }
}
