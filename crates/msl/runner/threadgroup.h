#pragma once

#include "runner.h"

// Runs a grid of threadgroups, one after another. `arguments` has the buffers.
void dispatch(const KernelEntry& kernel, Invocation arguments, uint3 grid);

// Prints a line and ends the process.
[[noreturn]] void fail(const char* message);
