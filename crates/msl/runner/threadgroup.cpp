// Runs each thread of a threadgroup on a fiber, from one barrier or simdgroup operation to the next.
//
// Between two barriers, simdgroups and their lanes run in a seeded random order, each as far as it can get. So a thread that
// reads what another writes without a barrier in between soon gets a stale value, or the poison that threadgroup memory starts with.
#include "threadgroup.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <numeric>
#include <random>
#include <span>
#include <vector>

// Saves the callee-saved registers on this stack and its pointer in `*from`, and restores those of `to`. `swapcontext` would
// make a system call for each of a token's millions of switches.
extern "C" void switch_stacks(void** from, void* to);
asm(R"(
switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");

namespace {

constexpr int SAVED_REGISTERS = 6;
constexpr uint MAX_THREADS = 1024;
// No multiple of a page, so that the stacks' tops do not compete for the same cache sets.
constexpr size_t STACK_BYTES = (512 << 10) + 320;

enum class State { Runnable, AtReduction, AtBarrier, Finished };

struct Thread {
    Invocation arguments;
    void* stack_pointer;
    State state;
    Reduction reduction;
    float4 value; // of the reduction: the operand, then the result
};

void (*run_thread)(const Invocation&);
Thread* current;
void* scheduler_stack;
std::minstd_rand random_order;
uint64_t most_barriers;

void suspend(State state) {
    current->state = state;
    switch_stacks(&current->stack_pointer, scheduler_stack);
}

void fiber_main() {
    run_thread(current->arguments);
    suspend(State::Finished);
}

// A stack on which `switch_stacks` returns into `fiber_main`, aligned as after a call.
void* fresh_stack(uint thread) {
    static char* const stacks = static_cast<char*>(
        mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    void** return_address = reinterpret_cast<void**>(stacks + (thread + 1) * STACK_BYTES) - 2;
    *return_address = reinterpret_cast<void*>(fiber_main);
    return return_address - SAVED_REGISTERS;
}

// Gives the lanes that wait at a reduction its result. Returns false if there are none.
bool reduce(std::span<Thread> lanes) {
    const auto first = std::ranges::find(lanes, State::AtReduction, &Thread::state);
    if (first == lanes.end()) return false;
    const bool is_sum = first->reduction == Reduction::Sum;

    float4 values[SIMDGROUP_SIZE];
    for (uint lane = 0; lane < SIMDGROUP_SIZE; lane++) {
        const bool is_active = lane < lanes.size() && lanes[lane].state == State::AtReduction;
        if (is_active && lanes[lane].reduction != first->reduction) fail("the lanes of a simdgroup wait at different operations");
        values[lane] = is_active ? lanes[lane].value : float4(is_sum ? 0.0f : -std::numeric_limits<float>::infinity());
    }
    for (uint half = SIMDGROUP_SIZE / 2; half > 0; half /= 2) {
        for (uint lane = 0; lane < half; lane++) {
            values[lane] = is_sum ? values[lane] + values[lane + half] : __builtin_elementwise_max(values[lane], values[lane + half]);
        }
    }
    for (Thread& lane : lanes) {
        if (lane.state != State::AtReduction) continue;
        lane.value = values[0];
        lane.state = State::Runnable;
    }
    return true;
}

// Until every lane is at a barrier or has finished.
void run_simdgroup(std::span<Thread> lanes) {
    do {
        const uint flip = random_order() % SIMDGROUP_SIZE;
        for (uint turn = 0; turn < SIMDGROUP_SIZE; turn++) {
            const uint lane = turn ^ flip;
            if (lane >= lanes.size() || lanes[lane].state != State::Runnable) continue;
            current = &lanes[lane];
            switch_stacks(&scheduler_stack, current->stack_pointer);
        }
    } while (reduce(lanes));
}

void run_threadgroup(std::span<Thread> threads, std::vector<uint>& simdgroups) {
    size_t waiting;
    uint64_t barriers = 0;
    do {
        for (Thread& thread : threads) thread.state = State::Runnable;
        std::ranges::shuffle(simdgroups, random_order);
        for (const uint simdgroup : simdgroups) {
            const auto rest = threads.subspan(simdgroup * SIMDGROUP_SIZE);
            run_simdgroup(rest.first(std::min<size_t>(rest.size(), SIMDGROUP_SIZE)));
        }
        waiting = std::ranges::count(threads, State::AtBarrier, &Thread::state);
        if (waiting > 0) barriers++;
    } while (waiting == threads.size());
    most_barriers = std::max(most_barriers, barriers);
    if (waiting > 0) fail("some threads have returned while others wait at a barrier");
}

} // namespace

void dispatch(const KernelEntry& kernel, Invocation arguments, uint3 grid) {
    if (kernel.threads > MAX_THREADS) fail("a threadgroup has more than 1024 threads");
    run_thread = kernel.run_thread;

    // Each threadgroup argument is an allocation of its own, which AddressSanitizer guards.
    std::vector<std::vector<std::byte>> memory;
    std::vector<void*> addresses;
    for (const uint* bytes = kernel.threadgroup_bytes; *bytes > 0; bytes++) addresses.push_back(memory.emplace_back(*bytes).data());
    arguments.threadgroup_memory = addresses.data();

    std::vector<uint> simdgroups((kernel.threads + SIMDGROUP_SIZE - 1) / SIMDGROUP_SIZE);
    std::iota(simdgroups.begin(), simdgroups.end(), 0);
    arguments.simdgroups_per_threadgroup = simdgroups.size();
    arguments.threads_per_simdgroup = SIMDGROUP_SIZE;

    std::vector<Thread> threads(kernel.threads);
    for (uint index = 0; index < kernel.threads; index++) {
        arguments.thread_position_in_threadgroup = uint3{index, 0, 0};
        arguments.thread_index_in_threadgroup = index;
        arguments.thread_index_in_simdgroup = index % SIMDGROUP_SIZE;
        arguments.simdgroup_index_in_threadgroup = index / SIMDGROUP_SIZE;
        threads[index].arguments = arguments;
    }
    for (uint64_t group = 0; group < uint64_t{grid.x} * grid.y * grid.z; group++) {
        const uint3 position = {uint(group % grid.x), uint(group / grid.x % grid.y), uint(group / grid.x / grid.y)};
        // Ones are NaN as F16 and as F32, and out of bounds as an index. As a count they may do no harm, where zeros do.
        const int poison = group % 4 == 1 ? 0x00 : 0xff;
        for (auto& variable : memory) std::memset(variable.data(), poison, variable.size());
        for (uint index = 0; index < kernel.threads; index++) {
            threads[index].arguments.threadgroup_position_in_grid = position;
            threads[index].arguments.thread_position_in_grid = uint3{position.x * kernel.threads + index, position.y, position.z};
            threads[index].stack_pointer = fresh_stack(index);
        }
        run_threadgroup(threads, simdgroups);
    }
}

uint64_t most_barriers_so_far() {
    return most_barriers;
}

void runner_barrier() noexcept {
    suspend(State::AtBarrier);
}

float4 runner_reduce(Reduction reduction, float4 value) noexcept {
    current->reduction = reduction;
    current->value = value;
    suspend(State::AtReduction);
    return current->value;
}

uint runner_lane() noexcept {
    return current->arguments.thread_index_in_simdgroup;
}

// Only one fiber runs at a time, so a plain access is atomic.
uint runner_atomic(AtomicOp op, __attribute__((noescape)) uint* word, uint operand) noexcept {
    const uint old = *word;
    switch (op) {
        case AtomicOp::Load: break;
        case AtomicOp::Store:
        case AtomicOp::Exchange: *word = operand; break;
        case AtomicOp::Add: *word = old + operand; break;
        case AtomicOp::Min: *word = std::min(old, operand); break;
        case AtomicOp::Max: *word = std::max(old, operand); break;
    }
    return old;
}
