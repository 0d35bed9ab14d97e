"""The real engine on a real back end, with too little memory, shared prefixes and drafts."""

import itertools
from dataclasses import replace

from stoker.core.engine import EngineRequest
from stoker.core.models import EngineOptions
from stoker.core.sampling import Sampling
from stoker.engine.engine import Engine


class Cramped:
    """A back end with most of its capacity hidden."""

    def __init__(self, backend, capacity):
        self._backend = backend
        self._hidden = backend.free_tokens() - capacity
        self.limits = replace(
            backend.limits, capacity=capacity, max_handles=min(backend.limits.max_handles, 8)
        )

    def __getattr__(self, name):
        return getattr(self._backend, name)

    def free_tokens(self):
        return self._backend.free_tokens() - self._hidden


class Bytes:
    size = 256
    controls = frozenset()

    def token_bytes(self, token):
        return b"a"


class Alternating:
    """A constraint that allows two tokens, and drafts the first of them."""

    def apply_mask(self, logits):
        logits[7:9] += 10_000 - logits[7:9]

    def advance(self, token):
        pass

    def forced(self):
        return []

    def draft_tokens(self):
        return [7, 7]


def run_under_pressure(backend, prompts, capacity):
    """Returns the pieces of each reply, and the engine's outcomes and statistics."""
    clock = itertools.count().__next__  # Every step costs the same, so every draft pays.
    engine = Engine(
        Cramped(backend, capacity), Bytes(), EngineOptions(step_seconds=1000), clock=clock
    )
    for number, prompt in enumerate(prompts):
        sampling = Sampling(seed=number)
        request = EngineRequest(number, tuple(prompt), 90, sampling, logprobs=0, checkpoints=(70,))
        engine.submit(request, Alternating())
    pieces, outcomes = [[] for _ in prompts], []
    for _ in range(2000):
        for output in engine.step().outputs:
            pieces[output.request_id] += output.pieces
            outcomes += filter(None, [output.outcome])
    assert engine.idle, "the engine makes no progress"
    engine._kv._cache.evict_until(lambda: False)
    return pieces, outcomes, engine.stats
