// Reads a buffer once, to measure how fast that can be. On a GPU neighbouring threads read neighbouring vectors; a CPU is
// faster if each has a contiguous range of its own.
#define THREADS 256
#define STEPS 64

@group(0) @binding(auto) var<storage, read_write> data: array<vec4f>;  // [workgroups, STEPS * THREADS], all zero

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = group.x * STEPS * THREADS + thread * select(1u, STEPS, SOFTWARE == 1u);
    var sum = vec4f();
#unroll i < STEPS
    sum += data[start + i * select(THREADS, 1u, SOFTWARE == 1u)];
#end
    // Never true, which no compiler can know.
    if any(sum != vec4f()) { data[start] = sum; }
}
