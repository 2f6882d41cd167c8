// Reads a few words of a weight window back, to check at load that the device sees what the host does. It has nothing to do
// with sampling tokens. An index with its top bit set gives the word's low F16 value as a float, which shows whether the device
// keeps subnormals.
#variant fallback on=request THREADS=1
#variant baseline THREADS=64

#define SAMPLES 64
@group(0) @binding(0) var<storage> words: array<u32>;
@group(0) @binding(1) var<storage, read_write> samples: array<u32, SAMPLES>;  // indices in, words out

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    for (var i = thread; i < SAMPLES; i += THREADS) {
        let word = words[samples[i] & 0x7fffffffu];
        samples[i] = select(word, bitcast<u32>(unpack2x16float(word).x), samples[i] >= 0x80000000u);
    }
}
