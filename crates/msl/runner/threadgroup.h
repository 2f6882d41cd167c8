#pragma once

#include <cstdint>

#include "runner.h"

// Runs a grid of threadgroups, one after another. `arguments` has the buffers.
void dispatch(const KernelEntry& kernel, Invocation arguments, uint3 grid);

// The most barriers that any one threadgroup has passed.
uint64_t most_barriers_so_far();

// Prints a line and ends the process.
[[noreturn]] void fail(const char* message);
