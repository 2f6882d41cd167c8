// Reads a few words of a window of weights, which shows whether the device sees what the host does. One thread per word.
#variant baseline

#define SAMPLES 64
@group(0) @binding(0) var<storage> words: array<u32>;
@group(0) @binding(1) var<storage, read_write> samples: array<u32, SAMPLES>;  // indices in, words out

@compute @workgroup_size(SAMPLES)
fn main(@builtin(local_invocation_index) i: u32) {
    samples[i] = words[samples[i]];
}
