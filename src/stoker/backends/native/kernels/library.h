// What the shared library exports.
#pragma once

#include "ops.h"

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

typedef struct Pool Pool;

// A hash of the sources that it was built from.
EXPORT uint32_t stoker_sources(void);

// Null if the library was built without this instruction set, or the processor lacks it.
EXPORT const Kernels *stoker_kernels(const char *instruction_set);

// The thread that calls `stoker_run` counts among `threads`. Null if the others cannot start.
EXPORT Pool *stoker_start_pool(int threads);
EXPORT void stoker_stop_pool(Pool *pool);

// Returns once all the operations have run. One thread at a time may call it.
EXPORT void stoker_run(Pool *pool, const Kernels *kernels, const Op *ops, int count);
