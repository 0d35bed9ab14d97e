"""Back ends whose logits depend on the whole history, and that fail on any breach of contract."""

import itertools
import weakref
import zlib
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from stoker.backends.pages import PageTable, one_segment, whole_blocks
from stoker.core.backend import BLOCK_TOKENS, Limits, Segment, floor_to_block
from stoker.core.errors import InvalidRequestError
from stoker.core.images import ImageFile, MediaSpan, Tile
from stoker.core.models import EngineOptions
from stoker.engine.engine import Engine

VOCABULARY = 8
END = 7
PAGE = 4
DAMAGED = b"damaged"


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


def embeddings_of(span):
    """A byte for each token, which no real token has."""
    values = np.random.default_rng(zlib.crc32(span.digest)).integers(VOCABULARY, 256, span.length)
    return values.astype(np.float32)


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


class Fake:
    """Work takes simulated time: a pass over the weights, and a little for each token."""

    floor_seconds = 0.02
    token_seconds = 0.002
    restore_seconds = 0.1
    piece_seconds = 0.05
    fingerprint = "fake"
    needs_checkpoints = False

    def __init__(self, *, capacity=4096, max_handles=64, batch_tokens=64, **limits):
        self.capacity = capacity = -(-capacity // PAGE) * PAGE
        self.limits = Limits(
            context=capacity,
            vocabulary=VOCABULARY,
            capacity=capacity,
            max_handles=max_handles,
            batch_tokens=batch_tokens,
            memory=0,
            max_growth=1024,
            needs_checkpoints=self.needs_checkpoints,
            **{"media_tokens": 256} | limits,
        )
        self.live = set()
        self.clock = Clock()
        self.computed = self.steps = 0
        self.encoded = []
        self.encodings = 0
        self.embeddings = weakref.WeakValueDictionary()

    def opened(self, handle):
        self.live.add(handle)
        assert len(self.live) <= self.limits.max_handles
        return handle

    def logits_after(self, history):
        return logits_after(history)

    def forward(self, chunks):
        size = sum(len(chunk.tokens) for chunk in chunks)
        assert size - self.overrun(chunks[-1]) <= self.limits.batch_tokens
        assert len({chunk.handle for chunk in chunks}) == len(chunks)
        assert (
            sum(self.tokens_to_append(each.handle, len(each.tokens)) for each in chunks)
            <= self.free_tokens()
        )
        self.clock.now += self.floor_seconds + self.token_seconds * size
        self.computed += size
        self.steps += 1
        rows = []
        for chunk in chunks:
            assert 0 <= chunk.logit_count <= len(chunk.tokens) > chunk.draft_count
            assert chunk.draft_count <= self.limits.max_draft_tokens
            self.begin(chunk)
            self.append(chunk.handle, self.inputs(chunk))
            history = self.history(chunk.handle)
            assert len(history) <= self.limits.context
            rows += [
                self.logits_after(history[: end + 1])
                for end in range(len(history) - chunk.logit_count, len(history))
            ]
        return np.array(rows, np.float32).reshape(-1, VOCABULARY)

    def begin(self, chunk):
        pass

    def encode(self, span):
        """A piece for each ten tokens. As on real kernels, only one can be under way."""
        if span.digest == DAMAGED:
            raise InvalidRequestError("The image is damaged.")
        own = self.encodings = self.encodings + 1
        for _ in range(0, span.length, 10):
            assert self.encodings == own
            self.clock.now += self.piece_seconds
            yield
        self.encoded.append(span.digest)
        self.embeddings[own] = result = embeddings_of(span)
        assert sum(map(len, self.embeddings.values())) <= self.limits.media_tokens
        return result

    def inputs(self, chunk):
        """Its tokens, with embeddings in the place of a span's."""
        start, inputs = len(self.history(chunk.handle)), list(chunk.tokens)
        end = start + len(inputs)
        for span in chunk.media:
            assert not (self.limits.two_way_media and span.start < end < span.end)
            for position in range(max(span.start, start), min(span.end, end)):
                inputs[position - start] = int(chunk.embeddings[span.start][position - span.start])
        return inputs

    def overrun(self, chunk):
        start, end = (length := len(self.history(chunk.handle))), length + len(chunk.tokens)
        is_one_span = any(span.start <= start < span.end == end for span in chunk.media)
        return end - start - 1 if is_one_span and self.limits.two_way_media else 0

    def check_resumable(self, handle, length):
        assert 0 < length <= len(self.history(handle))
        assert self.resume_point(handle, length) == length

    def resize(self, growth):
        assert growth % BLOCK_TOKENS == 0
        assert 0 <= growth <= self.limits.max_growth
        assert self.capacity - self.free_tokens() <= self.limits.capacity + growth
        self.capacity = self.limits.capacity + growth

    def export(self, handle, segment):
        if not segment.partial:
            self.check_resumable(handle, segment.end)
        return bytes(self.history(handle)[segment.start : segment.end])

    def restore(self, handle, segment, state):
        assert len(self.history(handle)) == segment.start == segment.end - len(state)
        assert self.tokens_to_append(handle, len(state)) <= self.free_tokens()
        self.clock.now += self.restore_seconds
        self.append(handle, state)
        return True


class Paged(Fake):
    """Attention, in the real page table, so that a wrongly shared page changes the logits."""

    def __init__(self, **limits):
        super().__init__(**limits)
        self.cells = np.zeros(((self.capacity + self.limits.max_growth) // PAGE, PAGE), np.uint8)
        self.table = PageTable(PAGE, self.copy_page)

    def free_tokens(self):
        return self.capacity - self.table.used * PAGE

    def tokens_to_append(self, handle, count):
        return self.table.pages_to_append(handle, count) * PAGE

    def tokens_required(self, reservations):
        return self.table.pages_required(reservations) * PAGE

    def copy_page(self, source, target):
        self.cells[target] = self.cells[source]

    def create(self):
        return self.opened(self.table.create())

    def resume_point(self, handle, position):
        assert position <= self.table[handle].length
        return position

    def fork(self, source, length):
        self.check_resumable(source, length)
        return self.opened(self.table.fork(source, length))

    def truncate(self, handle, length):
        self.check_resumable(handle, length)
        self.table.truncate(handle, length)

    def free(self, handle):
        self.live.remove(handle)
        self.table.free(handle)

    def resize(self, growth):
        super().resize(growth)
        self.table.compact()
        self.cells[self.capacity // PAGE :] = 0

    def segments(self, handle, saved, end):
        return whole_blocks(saved, end)

    def append(self, handle, tokens):
        span = self.table[handle]
        start = span.length
        self.table.extend(handle, len(tokens))
        for position, token in enumerate(tokens, start):
            self.cells[span.pages[position // PAGE], position % PAGE] = token

    def history(self, handle):
        span = self.table[handle]
        return self.cells[span.pages].ravel()[: span.length].tolist()


class Hybrid(Paged):
    """Pages beside recurrent state, a copy of which it keeps from before a chunk with drafts."""

    needs_checkpoints = True

    def __init__(self, **limits):
        super().__init__(**limits)
        self.before_draft = {}
        self.stateless = set()

    def begin(self, chunk):
        assert chunk.handle not in self.before_draft, "the last draft was not settled"
        assert chunk.handle not in self.stateless
        if chunk.draft_count:
            self.before_draft[chunk.handle] = self.table[chunk.handle].length

    def resume_point(self, handle, position):
        assert position <= self.table[handle].length
        if handle in self.stateless:
            return 0
        points = (0, self.before_draft.get(handle, 0), self.table[handle].length)
        return max(point for point in points if point <= position)

    def truncate(self, handle, length):
        super().truncate(handle, length)
        self.before_draft.pop(handle, None)

    def segments(self, handle, saved, end):
        last = Segment(floor_to_block(end - 1), end)
        return [*whole_blocks(saved, last.start, partial=True), last] if saved < end else []

    def restore(self, handle, segment, state):
        (self.stateless.add if segment.partial else self.stateless.discard)(handle)
        return super().restore(handle, segment, state)


class Recurrent(Fake):
    """State that is only ever copied whole, so it shares nothing and takes no drafts."""

    needs_checkpoints = True

    def __init__(self, **limits):
        super().__init__(max_draft_tokens=0, **limits)
        self.states = {}
        self.handles = itertools.count()

    def create(self):
        handle = self.opened(next(self.handles))
        self.states[handle] = []
        return handle

    def resume_point(self, handle, position):
        assert position <= len(self.states[handle])
        return position if position == len(self.states[handle]) else 0

    def fork(self, source, length):
        self.check_resumable(source, length)
        handle = self.create()
        self.append(handle, self.states[source])
        return handle

    def free(self, handle):
        self.live.remove(handle)
        del self.states[handle]

    def free_tokens(self):
        return self.capacity - sum(map(len, self.states.values()))

    def tokens_to_append(self, handle, count):
        return count

    def tokens_required(self, reservations):
        return sum(each.length for each in reservations)

    def segments(self, handle, saved, end):
        return one_segment(saved, end)

    def append(self, handle, tokens):
        self.states[handle] += tokens

    def history(self, handle):
        return self.states[handle]


KINDS = [Paged, Hybrid, Recurrent]


class Small(Paged):
    """A draft model: ten times as quick, and right but for some noise."""

    floor_seconds = Fake.floor_seconds / 10
    token_seconds = Fake.token_seconds / 10
    noise = 0.3

    def logits_after(self, history):
        random = np.random.default_rng(len(history))
        return 3 * (logits_after(history) + self.noise * random.normal(size=VOCABULARY))


class Stutter:
    """A constraint: never "f", and "c" is always followed by "d", "a"."""

    def __init__(self):
        self.owed = []

    def apply_mask(self, logits):
        logits[5] = -np.inf
        if self.owed:
            logits[np.arange(len(logits)) != self.owed[0]] = -np.inf

    def advance(self, token):
        self.owed = self.owed[1:] if self.owed else [3, 0] if token == 2 else []

    def forced(self):
        return list(self.owed)

    def draft_tokens(self):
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


class SeededEngine(Engine):
    """What is sampled decides what a step costs, so a test must sample the same in every run."""

    def submit(self, request, constraint=None):
        if request.sampling.seed is None:
            request = replace(request, sampling=replace(request.sampling, seed=request.id))
        super().submit(request, constraint)


class Rig:
    """An engine on a fake's clock, with all that it has said."""

    def __init__(self, backend, disk=None, draft=None, **options):
        self.backend = backend
        if draft:
            draft.clock = backend.clock
        self.engine = SeededEngine(
            backend,
            Letters(),
            EngineOptions(**options),
            disk=disk,
            draft_backend=draft,
            clock=backend.clock,
        )
        self.results = defaultdict(Result)

    def status(self, request_id):
        return self.engine._sequences[request_id].status

    def step(self):
        for output in self.engine.step().outputs:
            result = self.results[output.request_id]
            assert result.outcome is None, "nothing may follow an outcome"
            result.pieces += output.pieces
            result.times.append(self.backend.clock.now)
            result.prompt_logprobs += output.prompt_logprobs
            result.outcome = output.outcome

    def run(self, *requests):
        for request in requests:
            self.engine.submit(request)
        self.until(lambda: self.engine.idle)
        return [self.results[request.id] for request in requests]

    def until(self, condition):
        for _ in range(20_000):
            if condition():
                return
            self.step()
        raise AssertionError("the engine makes no progress")


def span(start, length, digest):
    return MediaSpan(start, Tile(1, length), digest, ImageFile(digest, length, 1), 0)


def noise(count, seed):
    return tuple(np.random.default_rng(seed).integers(0, 7, count).tolist())
