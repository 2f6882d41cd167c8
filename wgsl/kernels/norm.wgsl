// RMSNorm. One workgroup per row.
#variant subgroup needs=subgroups SUBGROUPS=1
#variant fallback on=request THREADS=32
#variant baseline

#default THREADS 128
#include "lib/norm.wgsl"

struct Params { plain: View, normed: View, width: u32, norm_eps: f32 }
@group(0) @binding(auto) var<uniform> p: Params;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    norm_row(group.y, thread);
}
