// Ends every submission: sum += the serial of the step's block + that of the queue's latest writes. One thread does it.
// The host compares the sum with its own when it reads results back; `gpu/src/residents/ticks.rs` says why.
#variant fallback on=request THREADS=32
#variant baseline THREADS=1

#include "lib/step.wgsl"

struct Ticks { sum: u32, writes: u32 }
@group(0) @binding(auto) var<storage, read_write> ticks: Ticks;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    if thread == 0u { ticks.sum += step_serial() + ticks.writes; }
}
