// Ends every submission. wgpu reports a failed Metal command buffer as a success, so the host compares this count
// with its own when it reads results back.
#variant baseline

@group(0) @binding(auto) var<storage, read_write> ticks: u32;

@compute @workgroup_size(1)
fn main() {
    ticks += 1u;
}
