// Reads a buffer once, to measure how fast that can be. Neighbouring threads read neighbouring vectors.
#define THREADS 256
#define STEPS 64

@group(0) @binding(auto) var<storage, read_write> data: array<vec4f>;  // [workgroups, STEPS, THREADS], all zero

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let start = group.x * STEPS * THREADS + thread;
    var sum = vec4f();
#unroll i < STEPS
    sum += data[start + i * THREADS];
#end
    // Never true, which no compiler can know.
    if any(sum != vec4f()) { data[start] = sum; }
}
