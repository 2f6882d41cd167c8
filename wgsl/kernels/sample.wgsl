// Reads a few words of a weight window back, to check at load that the device sees what the host does. It has nothing to do
// with sampling tokens.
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
