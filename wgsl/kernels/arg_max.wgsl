// Argmax: the index and value of the first maximum in each slice of TILE values of a row. One workgroup per slice. Threads
// combine only integer keys, so the result does not depend on scheduling.
#variant fallback on=request THREADS=32
#variant baseline THREADS=256

#include "lib/barrier.wgsl"
#include "lib/math.wgsl"
#include "lib/view.wgsl"

struct Params { x: View, out: View, width: u32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> x: array<f32>;                // [rows, width]
@group(0) @binding(auto) var<storage, read_write> out: array<u32>;  // [rows, indices, padding, values]

#shared peak: atomic<u32>
#shared place: atomic<u32>
// The sort key of a NaN or an infinity. No finite value has it.
const BROKEN = 0xffffffffu;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    if thread == 0u {
        atomicStore(&shmem.peak, 0u);
        atomicStore(&shmem.place, NOT_FINITE);
    }
    let row = scalar_at(p.x, group.y);
    var best = vec2u();  // a sort key, and its index
#unroll i < TILE / THREADS
    let at = min(group.x * TILE + i * THREADS + thread, p.width - 1u);
    let is_finite = (bitcast<u32>(x[row + at]) & 0x7f800000u) != 0x7f800000u;
    let key = select(BROKEN, sort_key(x[row + at]), is_finite);
    if key > best.x { best = vec2u(key, at); }
#end
    barrier();
    atomicMax(&shmem.peak, best.x);
    barrier();
    if best.x == atomicLoad(&shmem.peak) && best.x != BROKEN { atomicMin(&shmem.place, best.y); }
    barrier();
    if thread == 0u {
        let found = atomicLoad(&shmem.place);
        let at = scalar_at(p.out, group.y) + group.x;
        out[at] = found;
        out[at + p.out.y / 2u] = select(bitcast<u32>(x[row + min(found, p.width - 1u)]), 0u, found == NOT_FINITE);
    }
}
