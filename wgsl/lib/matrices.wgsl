// What the kernels with cooperative matrices (tensor cores, or Metal's simdgroup matrices) share.
//
// The matrices are SIDE by SIDE, and their sums are F32. Where the host sets ROUNDS, their operands are F16. It sets
// BROAD_SUBGROUPS if a subgroup may have 64 lanes. Work is cut into one part for each subgroup of 32 or 64 lanes; narrower
// subgroups repeat each other's parts, and store the same values.
enable wgpu_cooperative_matrix;
#if ROUNDS
enable f16;
alias Operand = f16;
#else
alias Operand = f32;
#end
#define PARTS THREADS / (32 + 32 * BROAD_SUBGROUPS)
// Sixteen bytes of operands. A tile's rows are this much longer, which avoids bank conflicts in workgroup memory.
#define PADDING 4 + 4 * ROUNDS

struct Thread {
    @builtin(local_invocation_index) index: u32,
    @builtin(subgroup_id) subgroup: u32,
}

// Converts activations, which may exceed F16's range.
fn saturated(value: vec4f) -> vec4<Operand> {
#if ROUNDS
    return vec4h(clamp(value, vec4f(-65504.0), vec4f(65504.0)));
#else
    return value;
#end
}
