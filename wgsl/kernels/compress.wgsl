// The KV compressor: pools each `ratio` positions into one entry of the compressed KV cache, as `lib/compress.wgsl` describes.
// One workgroup per row. A compressor that follows a `store` runs in that dispatch instead, if the device can bind both.
#variant subgroup needs=subgroups SUBGROUPS=1
#variant fallback on=request THREADS=256
#variant baseline

#default THREADS (COLUMNS + 31) / 32 * 32
#define WRITES 1
#include "lib/compress.wgsl"

struct Params {
    values0: View, gates0: View, pending0: Cache, entries0: Cache, rope0: u32, eps0: f32,
#if SHOWN
    shown: View,
#end
}
@group(0) @binding(auto) var<uniform> p: Params;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, thread: Thread) {
    compress0(group.y, thread);
}
