"""Every kind of state that llama.cpp keeps, against the contract and against transformers."""

from functools import cache, partial

import numpy as np
import pytest

from stoker.backends import sizing
from stoker.backends.llamacpp import budget, load_gguf
from stoker.core.backend import BLOCK_TOKENS, Chunk, Segment
from tests.support.contract import (
    BackendContract,
    alone,
    feed,
    load_options,
    mean_kl,
    random_tokens,
    resumes_anywhere,
)
from tests.support.gguf import write_tiny_gguf
from tests.support.models import reference_logits

ARCHITECTURES = ("llama", "gemma3", "mamba", "jamba")
HALF_PRECISION_KL = 1e-4
LONGEST_RANDOM_TEXT = 280


@pytest.fixture(scope="module")
def tiny_gguf(tmp_path_factory):
    @cache
    def write(architecture, *, quantised=False):
        path = tmp_path_factory.mktemp(architecture) / "tiny.gguf"
        return path, write_tiny_gguf(path, architecture, vocabulary=512, quantised=quantised)

    return write


def load(path, **options):
    return load_gguf(path, load_options(path.parent, threads=1, **options))


class TestFullPrecision(BackendContract):
    @pytest.fixture(scope="class", params=ARCHITECTURES)
    @classmethod
    def load(cls, tiny_gguf, request):
        return partial(load, tiny_gguf(request.param)[0], precision="full")


class TestQuantised(BackendContract):
    tolerance = 1e-3

    @pytest.fixture(scope="class", params=ARCHITECTURES)
    @classmethod
    def load(cls, tiny_gguf, request):
        return partial(load, tiny_gguf(request.param, quantised=True)[0])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logits_equal_those_of_transformers(tiny_gguf, architecture):
    path, model = tiny_gguf(architecture)
    tokens = random_tokens(700, seed=0)
    backend = load(path, batch_tokens=48)
    assert resumes_anywhere(backend) == (architecture == "llama")
    assert bool(backend.limits.max_draft_tokens) == (architecture != "gemma3")
    assert mean_kl(reference_logits(model, tokens), alone(backend, tokens)) < HALF_PRECISION_KL


class Shadowed:
    """Does random things to a back end within its limits, and keeps each sequence's tokens."""

    def __init__(self, backend, reference, seed):
        self.backend, self.reference = backend, reference
        self.random = np.random.default_rng(seed)
        self.held = {}
        self.growth = 0

    def step(self):
        actions = [self.create, self.fork, self.truncate, self.free, self.copy]
        actions += [self.resize, self.forward]
        chances = [0.1, 0.15, 0.15, 0.05, 0.1, 0.05, 0.4]
        self.random.choice(actions, p=chances)() if self.held else self.create()
        while (
            len(self.held) >= min(self.backend.limits.max_handles, 12)
            or self.backend.free_tokens() < 0
        ):
            self.free()

    def pick(self):
        return int(self.random.choice(list(self.held)))

    def some_length(self, handle):
        length = len(self.held[handle])
        return self.backend.resume_point(handle, int(self.random.integers(length + 1))) or length

    def create(self):
        self.held[self.backend.create()] = []

    def fork(self):
        length = self.some_length(source := self.pick())
        self.held[self.backend.fork(source, length)] = self.held[source][:length]

    def truncate(self):
        length = self.some_length(handle := self.pick())
        self.backend.truncate(handle, length)
        del self.held[handle][length:]

    def resize(self):
        used = self.backend.limits.capacity + self.growth - self.backend.free_tokens()
        growth = min(int(self.random.integers(8)) * BLOCK_TOKENS, self.backend.limits.max_growth)
        if used <= self.backend.limits.capacity + growth:
            self.backend.resize(growth)
            self.growth = growth

    def free(self):
        self.backend.free(handle := self.pick())
        del self.held[handle]

    def copy(self):
        source = self.pick()
        segments = self.backend.segments(source, 0, len(self.held[source]))
        length = segments[self.random.integers(len(segments))].end if segments else 0
        if 0 < length <= self.backend.free_tokens():
            self.held[handle := self.backend.create()] = self.held[source][:length]
            whole = Segment(0, length)
            assert self.backend.restore(handle, whole, self.backend.export(source, whole))

    def forward(self):
        chunks = []
        for handle in {self.pick() for _ in range(self.random.integers(1, 6))}:
            tokens = self.random.integers(3, 256, self.random.choice([1, 3, 64, 90])).tolist()
            if len(self.held[handle]) + len(tokens) <= LONGEST_RANDOM_TEXT:
                drafts = min(int(len(tokens) == 3), self.backend.limits.max_draft_tokens)
                chunks.append(Chunk(handle, tokens, int(self.random.integers(2)), drafts))
        cost = sum(
            self.backend.tokens_to_append(chunk.handle, len(chunk.tokens)) for chunk in chunks
        )
        if not chunks or cost > self.backend.free_tokens():
            return self.free()
        rows = iter(self.backend.forward(chunks))
        for chunk in chunks:
            self.held[chunk.handle] += chunk.tokens
            if chunk.logit_count:
                assert mean_kl(self.expected(self.held[chunk.handle]), next(rows)) < 1e-7
        return None

    def expected(self, tokens):
        handle = self.reference.create()
        [row] = self.reference.forward([Chunk(handle, tokens, 1)]).copy()
        self.reference.free(handle)
        return row


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_order_of_calls_changes_an_answer(tiny_gguf, architecture, monkeypatch):
    path, _ = tiny_gguf(architecture)
    reference = load(path, precision="full")
    # So few that sequences fight for slots, and the context has to grow.
    monkeypatch.setattr(budget, "_FIRST_CELLS", 256)
    monkeypatch.setattr(budget, "_PAGED_SLOTS", 4)
    monkeypatch.setattr(budget, "_SNAPSHOT_SLOTS", 4)
    monkeypatch.setattr(sizing, "_SHARED_TOKENS", 0)
    check_random_calls(load(path, precision="full", context=1024), reference)


def test_short_of_memory_the_context_stays_whole_and_answers_hold(tiny_gguf):
    path, _ = tiny_gguf("llama")
    reference = load(path, precision="full")
    token_bytes = 2 * 2 * 2 * 16 * 4 + 12  # layers, key and value, heads, channels; its position
    limits = reference.limits
    weights = limits.memory - limits.capacity * limits.token_bytes
    memory = weights + 1024 * (limits.token_bytes - token_bytes)  # No second copy, to swap out.
    backend = load(path, precision="full", memory=memory)
    assert backend.limits.context == backend.limits.capacity == 1024
    assert backend.limits.memory <= memory
    assert not backend.limits.max_growth
    check_random_calls(backend, reference)


def check_random_calls(backend, reference):
    shadowed = Shadowed(backend, reference, seed=0)
    for _ in range(250):
        shadowed.step()
    while shadowed.held:
        shadowed.free()
    assert backend.free_tokens() == backend.limits.capacity + shadowed.growth


@pytest.mark.parametrize("architecture", ["llama", "jamba"])
def test_finished_sequences_leave_the_context_to_running_ones(tiny_gguf, architecture):
    backend = load(tiny_gguf(architecture)[0])
    for seed in range(10):
        feed(backend, backend.create(), random_tokens(1000, seed))
    context = backend._context
    held = [context.positions(slot).stop for slot in range(backend._layout.slots + 1)]
    assert sum(held) == 1000
    assert context.cells < 10 * 1000


def test_shrinking_makes_a_smaller_context(tiny_gguf, monkeypatch):
    monkeypatch.setattr(sizing, "_SHARED_TOKENS", 0)
    backend = load(tiny_gguf("llama")[0], context=256, batch_tokens=128)
    backend.resize(768)
    handles = [backend.create() for _ in range(4)]
    for handle in handles:
        backend.forward([Chunk(handle, random_tokens(128, seed=0), 0)])
    assert backend._context.cells > 256
    for handle in handles:
        backend.truncate(handle, BLOCK_TOKENS)
    backend.resize(0)
    assert backend._context.cells == 256


def test_attention_scores_count_as_memory(tiny_gguf):
    path, model = tiny_gguf("llama")
    scores = 4 * 512 * model.config.num_attention_heads
    assert load(path, precision="full").limits.token_bytes > load(path).limits.token_bytes + scores


def test_checkpoints_do_not_clog_a_sliding_window(tiny_gguf):
    path, model = tiny_gguf("gemma3")
    tokens, backend = random_tokens(1500, seed=0), load(path, batch_tokens=32)
    handle = backend.create()
    for start in range(0, len(tokens), 250):
        logits = feed(backend, handle, tokens[start : start + 250])
        backend.fork(handle, start + 250)
    assert mean_kl(reference_logits(model, tokens)[-250:], logits) < HALF_PRECISION_KL


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_state_from_another_place_or_model_is_refused(tiny_gguf, architecture):
    backend = load(tiny_gguf(architecture)[0], precision="full")
    other = load(tiny_gguf("jamba" if architecture == "llama" else "llama")[0], precision="full")
    assert backend.fingerprint != other.fingerprint
    tokens, half = random_tokens(2 * BLOCK_TOKENS, seed=0), BLOCK_TOKENS
    expected = feed(backend, source := backend.create(), tokens)
    feed(other, foreign := other.create(), tokens[:half])
    misplaced = backend.export(source, backend.segments(source, 0, 2 * half)[-1])
    handle = backend.create()
    for state in (misplaced, other.export(foreign, Segment(0, half)), b"", bytes(len(misplaced))):
        assert not backend.restore(handle, Segment(0, half), state)
    assert mean_kl(expected, feed(backend, handle, tokens)) < 1e-7


def test_a_batch_smaller_than_the_number_of_slots_works(tiny_gguf):
    path, model = tiny_gguf("llama")
    tokens = random_tokens(9, seed=0)
    logits = alone(load(path, batch_tokens=2), tokens)
    assert mean_kl(reference_logits(model, tokens), logits) < HALF_PRECISION_KL
