"""Prints what the engine's own Python costs in a decode step, with the kernels taken out.

usage: python scripts/overhead.py
"""

import itertools
import statistics
import time

import numpy as np

from stoker.backends.page_pools import PagePool
from stoker.backends.paged_cache import PagedKvCache
from stoker.core.backend import Limits
from stoker.core.engine import EngineRequest
from stoker.core.models import EngineOptions
from stoker.engine.engine import Engine

VOCABULARY = 150_000
PROMPT_TOKENS = 500
STEPS = 100
random = np.random.default_rng(0)
request_ids = itertools.count()


class NoKernels(PagedKvCache):
    fingerprint = None

    def __init__(self, running):
        limits = Limits(8192, VOCABULARY, 2**21, 4096, running, 0)
        super().__init__([PagePool([], page_tokens=32, cost=32)], limits)
        self.seconds = 0.0
        self._logits = 3 * random.standard_normal((running, VOCABULARY), np.float32)

    def forward(self, chunks):
        began = time.perf_counter()
        self.extend(chunks)
        logits = self._logits[: sum(chunk.logit_count for chunk in chunks)].copy()
        self.seconds += time.perf_counter() - began
        return logits


class Letters:
    size = VOCABULARY
    controls = frozenset()

    def token_bytes(self, token):
        return b"a"


def submit(engine, max_tokens, prompt_tokens=PROMPT_TOKENS):
    prompt = tuple(random.integers(VOCABULARY, size=prompt_tokens).tolist())
    engine.submit(EngineRequest(next(request_ids), prompt, max_tokens))


def step_milliseconds(*, running, cached=0, queued=0):
    backend = NoKernels(running=max(running, 64))
    engine = Engine(backend, Letters(), EngineOptions(drafting=True))
    for _ in range(cached):
        submit(engine, max_tokens=1)
    while not engine.idle:
        engine.step()
    for _ in range(running + queued):
        submit(engine, max_tokens=4000, prompt_tokens=PROMPT_TOKENS if running == 1 else 8)
    samples = []
    for _ in range(2 * STEPS):
        began = time.perf_counter() - backend.seconds
        engine.step()
        samples.append(time.perf_counter() - backend.seconds - began)
    return 1000 * statistics.median(samples[STEPS:])


if __name__ == "__main__":
    for load in (
        {"running": 1},
        {"running": 1, "cached": 200},
        {"running": 1, "cached": 2000},
        {"running": 64, "queued": 200},
        {"running": 64, "queued": 2000},
    ):
        print(f"{load}: {step_milliseconds(**load):.2f} ms a step", flush=True)
