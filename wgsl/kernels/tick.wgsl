// Ends every submission: adds the serial numbers of the step's parameter block and of the queue's latest writes to a sum.
// One thread does it. The host compares the sum with its own to detect dropped work: see `gpu/src/residents/ticks.rs`.
#variant fallback on=request THREADS=32
#variant baseline THREADS=1

#include "lib/step.wgsl"

struct Ticks { sum: u32, writes: u32 }
@group(0) @binding(auto) var<storage, read_write> ticks: Ticks;

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    if thread == 0u { ticks.sum += step_serial() + ticks.writes; }
}
