// The workgroup barrier. Declare workgroup memory with `#shared NAME: TYPE`, use it as `shmem.NAME`, and order it with
// `barrier()`, in uniform control flow.
//
// A bare workgroupBarrier() is not enough on Metal (wgpu #4500). naga passes each workgroup variable to the kernel as a
// reference that the compiler treats as `noalias`. The barrier does not get that reference, so the compiler concludes
// that it leaves the variable alone, and moves loads across it or drops stores before it.
//
// So all workgroup memory is one variable, and where the host sets FENCED, each barrier is followed by an atomic load
// and store that may, for all the compiler knows, touch any part of it.
#default FENCED 0
#if FENCED
#include "lib/span.wgsl"
#shared fence: array<atomic<u32>, 1>
#end

fn barrier() {
    workgroupBarrier();
#if FENCED
    // Always 0, which the compiler cannot see. Signed, so that the members before `fence` seem within reach too.
    let index = bitcast<i32>(counts[ALL_ROWS] - counts[PROMPT_ROWS] - counts[OUTPUT_ROWS]);
    _ = atomicLoad(&shmem.fence[index]);
    atomicStore(&shmem.fence[index], 0u);
#end
}
