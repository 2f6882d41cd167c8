// Reads a few words of a window of weights, which shows whether the device sees what the host does.
#variant fallback on=request THREADS=1
#variant baseline THREADS=64

#define SAMPLES 64
@group(0) @binding(0) var<storage> words: array<u32>;
@group(0) @binding(1) var<storage, read_write> samples: array<u32, SAMPLES>;  // indices in, words out

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    for (var i = thread; i < SAMPLES; i += THREADS) {
        samples[i] = words[samples[i]];
    }
}
