// Ends every submission: sum += the serial of the step's block + that of the queue's latest writes. One thread.
// The host compares the sum with its own when it reads results back; `gpu/src/residents/ticks.rs` says why.
#variant baseline

#include "lib/step.wgsl"

struct Ticks { sum: u32, writes: u32 }
@group(0) @binding(auto) var<storage, read_write> ticks: Ticks;

@compute @workgroup_size(1)
fn main() {
    ticks.sum += step_serial() + ticks.writes;
}
