// What a compiled kernel and the runner know of each other.
#pragma once

using uint = unsigned;
using uint3 = uint __attribute__((ext_vector_type(3)));
using float4 = float __attribute__((ext_vector_type(4)));

constexpr uint SIMDGROUP_SIZE = 32;

// One thread's arguments. The built-ins have the names of Metal's attributes.
struct Invocation {
    void* const* buffers;     // by slot
    const uint* buffer_sizes; // by slot, in bytes
    void* const* threadgroup_memory;
    uint3 threadgroup_position_in_grid;
    uint3 thread_position_in_grid;
    uint3 thread_position_in_threadgroup;
    uint thread_index_in_threadgroup;
    uint thread_index_in_simdgroup;
    uint simdgroup_index_in_threadgroup;
    uint simdgroups_per_threadgroup;
    uint threads_per_simdgroup;
};

// A kernel's library exports one of these, named `kernel_entry`. Threadgroups have one dimension.
struct KernelEntry {
    void (*run_thread)(const Invocation&);
    uint threads;
    const uint* threadgroup_bytes; // of each threadgroup argument, and then 0
};

enum class Reduction { Sum, Max };
enum class AtomicOp { Load, Store, Exchange, Add, Min, Max };

// The compiler sees only these declarations, as Metal's sees only those of its intrinsics.
extern "C" {
// Suspends the thread until the whole threadgroup has called it.
void runner_barrier() noexcept;
// Suspends the thread until the rest of its simdgroup is suspended too, and combines the values of those that called it.
[[gnu::const]] float4 runner_reduce(Reduction, float4) noexcept;
[[gnu::const]] uint runner_lane() noexcept;
// Returns the old value.
uint runner_atomic(AtomicOp, __attribute__((noescape)) uint* word, uint operand) noexcept;
}
