// MoE routing: from a router's logits to K experts and their weights, as `lib/route.wgsl` describes. One workgroup per row.
#variant fallback on=request THREADS=32
#variant baseline THREADS=256

#include "lib/route.wgsl"

struct Params { logits: View, choices: View, route_scale: f32 }
@group(0) @binding(auto) var<uniform> p: Params;
@group(0) @binding(auto) var<storage> logits: array<f32>;  // [rows, EXPERTS]

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        shmem.router_logits[expert] = logits[scalar_at(p.logits, group.y) + expert];
    }
    route(group.y, thread);
}
