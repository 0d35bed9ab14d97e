"""Prints how near the kernels come to this machine's integer peak and its memory bandwidth.

usage: python scripts/roofline.py HUB_NAME
The peaks are measured between the steps, on the same threads, since a shared machine's vary.
It needs Linux and a C compiler, and has peaks only for AVX2.
"""

import ctypes
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import platformdirs

from stoker.backends.native import load_safetensors, ops
from stoker.backends.native.arrays import zeros
from stoker.backends.native.kernels.build import build
from stoker.backends.native.library import KernelRunner
from stoker.catalog import find_model
from stoker.core.backend import Chunk
from stoker.core.models import LoadOptions
from stoker.runtime.machine import usable_cores

PROMPT_TOKENS, DECODE_STEPS, TURNS = 1500, 30, 1_000_000
CORES = sorted(os.sched_getaffinity(0))[: usable_cores()]
THREADS = len(CORES)
PEAKS = r"""
#include <immintrin.h>

/* 12 multiplications of 32 bytes, each added to a sum, with nothing to load. */
void multiply(long turns) {
  while (turns--)
    __asm__ volatile(".irp sum, 0,1,2,3,4,5,6,7,8,9,10,11\n"
                     "vpmaddubsw %%ymm12, %%ymm13, %%ymm14\n"
                     "vpaddw %%ymm14, %%ymm\\sum, %%ymm\\sum\n"
                     ".endr" ::: "memory");
  _mm256_zeroupper();
}

void stream(const char *data, long size) {
  for (long i = 0; i < size; i += 64) {
    __builtin_prefetch(data + i + 1024);
    *(const volatile __m256i *)(data + i);
  }
}
"""


class Machine:
    def __init__(self, folder):
        (folder / "peaks.c").write_text(PEAKS)
        build(folder / "peaks.so", [folder / "peaks.c"], ["cc"], ["-mavx2", "-fPIC"], ["-shared"])
        self.library = ctypes.CDLL(str(folder / "peaks.so"))
        self.pool = ThreadPoolExecutor(THREADS)
        self.memory = zeros((THREADS, 2**29 // THREADS), np.uint8)
        self.memory[...] = 1

    def operations_a_second(self):
        return self._rate(TURNS * 12 * 64, lambda _: self.library.multiply(ctypes.c_long(TURNS)))

    def bytes_a_second(self):
        size = ctypes.c_long(self.memory.shape[1])
        return self._rate(size.value, lambda part: self.library.stream(part.ctypes, size))

    def _rate(self, amount, work):
        def one(core, part):
            os.sched_setaffinity(0, {core})  # Threads that wake together may share a core.
            began = time.perf_counter()
            work(part)
            return amount / (time.perf_counter() - began)

        return sum(self.pool.map(one, CORES, self.memory))


class StageTimer:
    """Stands in for the runner, and runs the stages one by one."""

    def __init__(self, program, runner, machine):
        self.program, self.runner, self.machine = program, runner, machine
        self.seconds, self.operations, self.peaks = Counter(), Counter(), []

    def run(self, listed):
        for index, (arguments, batch) in enumerate(self.program.steps):
            if length := listed[index].stage_length:
                stage = (ops.Op * length)(*listed[index : index + length])
                began = time.perf_counter()
                self.runner.run(stage)
                self.seconds[type(arguments)] += time.perf_counter() - began
                self.operations[type(arguments)] += operations(arguments, batch)
                if isinstance(arguments, ops.Attention):
                    self.peaks.append(self.machine.operations_a_second())


def operations(arguments, batch):
    if isinstance(arguments, ops.Matmul):
        return 2 * batch.struct.rows * arguments.matrix.inputs * arguments.matrix.outputs
    if isinstance(arguments, ops.Attention) and batch.struct.rows:
        _, rows, position, *_ = batch.arrays["chunks"][0].tolist()
        seen = rows * (position + (rows + 1) / 2)
        return 4 * seen * arguments.cache.heads * arguments.cache.head_size
    return 0


def prefill(backend, runner, machine):
    backend.runner = timer = StageTimer(backend.decoder.program, runner, machine)
    handle, size = backend.create(), backend.limits.batch_tokens
    for start in range(0, PROMPT_TOKENS, size):
        backend.forward([Chunk(handle, range(start, min(start + size, PROMPT_TOKENS)), 0)])
    peak = statistics.harmonic_mean(timer.peaks)
    # Attention multiplies 16-bit numbers, half as many at a time.
    for kind, limit in (ops.Matmul, peak), (ops.Attention, peak / 2):
        rate, share = timer.operations[kind] / timer.seconds[kind], timer.seconds[kind]
        print(
            f"{kind.__name__}: {share / timer.seconds.total():.0%} of the prompt's time, at "
            f"{rate / 1e9:.0f} of {limit / 1e9:.0f} GOP/s ({rate / limit:.0%})"
        )


def decode(backend, runner, machine):
    backend.runner, handle = runner, backend.create()
    matmuls = [step for step in backend.decoder.program.steps if isinstance(step[0], ops.Matmul)]
    rates, peaks = [], []
    for token in range(DECODE_STEPS):
        peaks.append(machine.bytes_a_second())
        began = time.perf_counter()
        backend.forward([Chunk(handle, [token], 1)])
        seconds = time.perf_counter() - began
        rates.append(sum(operations(*step) for step in matmuls) / 2 / seconds)
    rate, peak = statistics.median(rates), statistics.median(peaks)
    print(f"Decoding: {rate / 1e9:.1f} of {peak / 1e9:.1f} GB/s ({rate / peak:.0%})")


if __name__ == "__main__":
    options = LoadOptions(platformdirs.user_cache_path("stoker"), THREADS, 12 * 2**30)
    loaded = load_safetensors(find_model(sys.argv[1]).path, options)
    with tempfile.TemporaryDirectory() as scratch:
        means = KernelRunner(THREADS, "AVX2"), Machine(Path(scratch))
        prefill(loaded, *means)
        decode(loaded, *means)
