"""Back ends whose logits depend on the whole history, and that fail on any breach of contract."""

import itertools
import zlib
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from stoker.backends.pages import PageTable
from stoker.core.backend import SEGMENT_TOKENS, Limits
from stoker.core.models import EngineOptions
from stoker.engine.engine import Engine

VOCABULARY = 8
END = 7
PAGE = 4


class Letters:
    """Token 0 is "a", 1 is "b", and so on. The last is a control token."""

    size = VOCABULARY

    def __init__(self):
        self.controls = {END: "h"}

    def token_bytes(self, token):
        return bytes([ord("a") + token])


def logits_after(history):
    """Mostly a cycle, so that drafts are often right. The rest turns on every token so far."""
    logits = np.random.default_rng(zlib.crc32(bytes(history))).normal(size=VOCABULARY)
    logits[(history[-1] + 1) % 5] += 2
    logits[END] -= 1
    return logits.astype(np.float32)


class Fake:
    """A step takes simulated time: a pass over the weights, and a little for each token."""

    floor_seconds = 0.02
    token_seconds = 0.002
    fingerprint = "fake"

    def __init__(self, *, capacity=4096, max_handles=64, batch_tokens=64):
        capacity = -(-capacity // PAGE) * PAGE
        self.limits = Limits(
            capacity, VOCABULARY, capacity, max_handles, batch_tokens, 0, self.rewinds
        )
        self.live = set()
        self.now = 0.0
        self.computed = 0

    def opened(self, handle):
        self.live.add(handle)
        assert len(self.live) <= self.limits.max_handles
        return handle

    def forward(self, chunks):
        size = sum(len(chunk.tokens) for chunk in chunks)
        assert size <= self.limits.batch_tokens
        assert len({chunk.handle for chunk in chunks}) == len(chunks)
        assert (
            sum(self.cost(chunk.handle, len(chunk.tokens)) for chunk in chunks)
            <= self.free_tokens()
        )
        self.now += self.floor_seconds + self.token_seconds * size
        self.computed += size
        rows = []
        for chunk in chunks:
            assert 0 <= chunk.logit_count <= len(chunk.tokens) > 0
            self.append(chunk.handle, chunk.tokens)
            history = self.history(chunk.handle)
            assert len(history) <= self.limits.context
            rows += [
                logits_after(history[: end + 1])
                for end in range(len(history) - chunk.logit_count, len(history))
            ]
        return np.array(rows, np.float32).reshape(-1, VOCABULARY)

    def export(self, handle, start, end):
        history = self.history(handle)
        if self.rewinds:
            assert start % SEGMENT_TOKENS == end % SEGMENT_TOKENS == 0
            assert end <= len(history)
        else:
            assert (start, end) == (0, len(history))
        return bytes(history[start:end])

    def restore(self, handle, end, state):
        assert len(self.history(handle)) + len(state) == end
        assert self.cost(handle, len(state)) <= self.free_tokens()
        self.append(handle, state)
        return True


class Rewindable(Fake):
    """Keeps its tokens in the real page table, so a wrongly shared page changes the logits."""

    rewinds = True

    def __init__(self, **limits):
        super().__init__(**limits)
        self.cells = np.zeros((self.limits.capacity // PAGE, PAGE), np.uint8)
        self.table = PageTable(len(self.cells), PAGE, self.copy_page)
        self.free_tokens, self.cost = self.table.free_tokens, self.table.cost

    def copy_page(self, source, target):
        self.cells[target] = self.cells[source]

    def create(self):
        return self.opened(self.table.create())

    def fork(self, source, length):
        assert length <= self.table[source].length
        return self.opened(self.table.fork(source, length))

    def truncate(self, handle, length):
        assert length <= self.table[handle].length
        self.table.truncate(handle, length)

    def free(self, handle):
        self.live.remove(handle)
        self.table.free(handle)

    def append(self, handle, tokens):
        span = self.table[handle]
        start = span.length
        self.table.extend(handle, len(tokens))
        for position, token in enumerate(tokens, start):
            self.cells[span.pages[position // PAGE], position % PAGE] = token

    def history(self, handle):
        span = self.table[handle]
        return self.cells[span.pages].ravel()[: span.length].tolist()


class Recurrent(Fake):
    """Forks only whole sequences, by copying them, and cannot truncate at all."""

    rewinds = False

    def __init__(self, **limits):
        super().__init__(**limits)
        self.states = {}
        self.handles = itertools.count()

    def create(self):
        handle = self.opened(next(self.handles))
        self.states[handle] = []
        return handle

    def fork(self, source, length):
        assert length == len(self.states[source])
        handle = self.create()
        self.append(handle, self.states[source])
        return handle

    def free(self, handle):
        self.live.remove(handle)
        del self.states[handle]

    def free_tokens(self):
        return self.limits.capacity - sum(map(len, self.states.values()))

    def cost(self, handle, count):
        return count

    def append(self, handle, tokens):
        self.states[handle] += tokens

    def history(self, handle):
        return self.states[handle]


class Stutter:
    """A constraint: never "f", and "c" is always followed by "d", "a"."""

    def __init__(self):
        self.owed = []

    def restrict(self, logits):
        logits[5] = -np.inf
        if self.owed:
            logits[np.arange(len(logits)) != self.owed[0]] = -np.inf

    def advance(self, token):
        self.owed = self.owed[1:] if self.owed else [3, 0] if token == 2 else []

    def forced(self):
        return list(self.owed)

    def likely(self):
        return self.owed[:1]


@dataclass
class Result:
    pieces: list = field(default_factory=list)
    times: list = field(default_factory=list)
    prompt_logprobs: tuple = ()
    outcome: object = None

    @property
    def text(self):
        return "".join(piece.text for piece in self.pieces)


class Rig:
    """An engine on a fake's clock, with all that it has said."""

    def __init__(self, backend, disk=None, **options):
        self.backend = backend
        self.engine = Engine(
            backend, Letters(), EngineOptions(**options), disk, lambda: backend.now
        )
        self.results = defaultdict(Result)

    def step(self):
        for update in self.engine.step():
            result = self.results[update.request_id]
            assert result.outcome is None, "nothing may follow an outcome"
            result.pieces += update.pieces
            result.times.append(self.backend.now)
            result.prompt_logprobs += update.prompt_logprobs
            result.outcome = update.outcome

    def run(self, *jobs):
        for job in jobs:
            self.engine.submit(job)
        self.until(lambda: self.engine.idle)
        return [self.results[job.id] for job in jobs]

    def until(self, condition):
        for _ in range(20_000):
            if condition():
                return
            self.step()
        raise AssertionError("the engine makes no progress")


def noise(count, seed):
    return tuple(np.random.default_rng(seed).integers(0, 7, count).tolist())
