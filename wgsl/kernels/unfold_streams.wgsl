// Hyper-connections (mHC): adds a sublayer's output into the residual streams. One thread per vector.
#variant fallback on=request THREADS=32
#variant baseline THREADS=64

#include "lib/unfold.wgsl"
#define TILE THREADS * 4

struct Params {
    streams: View, out: View, width: u32, parts: View, shares: View,
#if CHOICES
    weights: View,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    unfold(id.y, id.x);
}
