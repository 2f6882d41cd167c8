// The process that holds a device's buffers and runs its kernels, under AddressSanitizer. It reads requests from standard
// input as 64-bit words, answers only `Read` and `CountBarriers`, and ends at the first fault. `src/runner.rs` is the other side.
#include <dlfcn.h>
#include <pmmintrin.h>
#include <sanitizer/common_interface_defs.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <unordered_map>
#include <vector>

#include "threadgroup.h"

// A stray access that jumps the redzone goes unseen, so redzones are as wide as they can be. Fibers switch stacks
// behind the sanitizer's back, which its fake stacks do not survive.
extern "C" const char* __asan_default_options() {
    return "redzone=2048:quarantine_size_mb=16:detect_stack_use_after_return=0:detect_leaks=0:symbolize=0";
}

namespace {

enum class Request : uint64_t { Allocate, Free, Write, Read, Copy, Dispatch, CountBarriers };

using Buffer = std::vector<std::byte>;

std::unordered_map<uint64_t, Buffer> buffers;
// The library of the kernel that is running.
std::string running;

void name_the_kernel() {
    std::fprintf(stderr, "while running %s\n", running.c_str());
}

void read_bytes(void* target, size_t count) {
    // The other side has hung up.
    if (std::fread(target, 1, count, stdin) != count) std::_Exit(0);
}

uint64_t read_word() {
    uint64_t word;
    read_bytes(&word, sizeof word);
    return word;
}

struct Range {
    std::byte* start;
    size_t size;
    bool is_whole_buffer;
};

// A buffer's id, an offset and a size.
Range read_range() {
    Buffer& buffer = buffers.at(read_word());
    const uint64_t offset = read_word();
    const uint64_t size = read_word();
    if (offset + size > buffer.size()) fail("a range ends past its buffer");
    return {buffer.data() + offset, size, size == buffer.size()};
}

const KernelEntry& load(const std::string& path) {
    static std::unordered_map<std::string, const KernelEntry*> kernels;
    const KernelEntry*& kernel = kernels[path];
    if (!kernel) {
        void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
        if (!library) fail(dlerror());
        kernel = static_cast<const KernelEntry*>(dlsym(library, "kernel_entry"));
    }
    return *kernel;
}

// The length and bytes of a library's path, the grid, the number of bindings, and for each its range and whether it is read-only.
void read_and_dispatch() {
    running.resize(read_word());
    read_bytes(running.data(), running.size());
    uint3 grid;
    for (int axis = 0; axis < 3; axis++) grid[axis] = read_word();

    std::vector<void*> addresses;
    std::vector<uint> sizes;
    std::vector<Buffer> copies;
    for (uint64_t left = read_word(); left > 0; left--) {
        Range range = read_range();
        const bool is_read_only = read_word();
        // In a copy, the redzone starts where the binding ends, and not where its buffer does.
        if (is_read_only && !range.is_whole_buffer) range.start = copies.emplace_back(range.start, range.start + range.size).data();
        addresses.push_back(range.start);
        sizes.push_back(range.size);
    }
    dispatch(load(running), {.buffers = addresses.data(), .buffer_sizes = sizes.data()}, grid);
}

} // namespace

void fail(const char* message) {
    std::fprintf(stderr, "ERROR: %s\n", message);
    name_the_kernel();
    std::_Exit(1);
}

int main() {
    __sanitizer_set_death_callback(name_the_kernel);
    // Metal may flush F32 subnormals to zero.
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
    _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
    while (true) {
        switch (Request(read_word())) {
            case Request::Allocate: {
                const uint64_t id = read_word();
                buffers.emplace(id, Buffer(read_word()));
                break;
            }
            case Request::Free:
                buffers.erase(read_word());
                break;
            case Request::Write: {
                const Range target = read_range();
                read_bytes(target.start, target.size);
                break;
            }
            case Request::Read: {
                const Range source = read_range();
                std::fwrite(source.start, 1, source.size, stdout);
                std::fflush(stdout);
                break;
            }
            case Request::Copy: {
                const Range source = read_range();
                std::memmove(read_range().start, source.start, source.size);
                break;
            }
            case Request::Dispatch:
                read_and_dispatch();
                break;
            case Request::CountBarriers: {
                const uint64_t barriers = most_barriers_so_far();
                std::fwrite(&barriers, sizeof barriers, 1, stdout);
                std::fflush(stdout);
                break;
            }
        }
    }
}
