"""What the engine relies on in every back end.

A back end's tests subclass `BackendContract` and supply the fixture `load`: a function that loads
the model anew. Its context must hold 256 tokens, and its vocabulary 256 ids.
"""

import numpy as np
import pytest

from stoker.core.backend import SEGMENT_TOKENS, Chunk
from stoker.core.models import LoadOptions


def load_options(cache_dir, **overrides):
    return LoadOptions(**{"cache_dir": cache_dir, "threads": 2, "memory": 4 * 2**30} | overrides)


def random_tokens(count, seed):
    return np.random.default_rng(seed).integers(3, 256, count).tolist()


def feed(backend, handle, tokens, chunk_size=None):
    """The logits of every token."""
    size = chunk_size or backend.limits.batch_tokens
    parts = [tokens[start : start + size] for start in range(0, len(tokens), size)]
    return np.concatenate(
        [backend.forward([Chunk(handle, part, len(part))]).copy() for part in parts]
    )


def alone(backend, tokens):
    handle = backend.create()
    logits = feed(backend, handle, tokens)
    backend.free(handle)
    return logits


def mean_kl(reference, logits):
    def log_softmax(rows):
        rows = rows.astype(np.float64) - rows.max(-1, keepdims=True)
        return rows - np.log(np.exp(rows).sum(-1, keepdims=True))

    expected, actual = log_softmax(reference), log_softmax(logits)
    return float((np.exp(expected) * (expected - actual)).sum(-1).mean())


class BackendContract:
    tolerance = 1e-7
    """The mean KL by which two ways to the same logits may differ. Quantised models need more."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared_backend(cls, load):
        return load()

    @pytest.fixture
    def backend(self, shared_backend):
        room = shared_backend.free_tokens()
        yield shared_backend
        assert shared_backend.free_tokens() == room, (
            "freeing every sequence must give all room back"
        )

    def assert_same(self, actual, expected):
        assert actual.shape == expected.shape
        assert mean_kl(expected, actual) <= self.tolerance

    def test_the_tolerance_tells_histories_apart(self, backend):
        ending = random_tokens(3, seed=1)
        one, other = (alone(backend, random_tokens(40, seed) + ending)[-3:] for seed in (2, 3))
        assert mean_kl(one, other) > 5 * self.tolerance

    @pytest.mark.parametrize("chunk_size", [1, 7, 33])
    def test_chunked_equals_whole(self, backend, chunk_size):
        tokens = random_tokens(70, seed=chunk_size)
        handle = backend.create()
        self.assert_same(feed(backend, handle, tokens, chunk_size), alone(backend, tokens))
        backend.free(handle)

    def test_batched_equals_alone(self, backend):
        texts = [random_tokens(length, seed=length) for length in (50, 9, 34)]
        expected = [alone(backend, tokens) for tokens in texts]
        first, second, third = handles = [backend.create() for _ in texts]
        assert not len(
            backend.forward([Chunk(first, texts[0][:49], 0), Chunk(third, texts[2][:5], 0)])
        )
        chunks = [
            Chunk(third, texts[2][5:], 4),
            Chunk(first, texts[0][49:], 1),
            Chunk(second, texts[1], 9),
        ]
        wanted = np.concatenate([expected[2][-4:], expected[0][-1:], expected[1]])
        self.assert_same(backend.forward(chunks), wanted)
        for handle in handles:
            backend.free(handle)

    def test_a_fork_and_its_source_go_their_own_ways(self, backend):
        stem, left, right = (random_tokens(count, seed=count) for count in (45, 10, 12))
        source = backend.create()
        feed(backend, source, stem)
        fork = backend.fork(source, len(stem))
        feed(backend, fork, left[:5])
        self.assert_same(feed(backend, source, right), alone(backend, stem + right)[45:])
        backend.free(source)
        self.assert_same(feed(backend, fork, left[5:]), alone(backend, stem + left)[50:])
        backend.free(fork)

    def test_a_prefix_can_be_forked_and_truncated_if_it_rewinds(self, backend):
        stem, ending = random_tokens(70, seed=4), random_tokens(10, seed=5)
        source = backend.create()
        feed(backend, source, stem)
        # State that cannot rewind is still forked whole.
        length = 37 if backend.limits.rewinds else len(stem)
        fork = backend.fork(source, length)
        expected = alone(backend, stem[:length] + ending)[length:]
        self.assert_same(feed(backend, fork, ending), expected)
        if backend.limits.rewinds:
            backend.truncate(source, length)
        self.assert_same(feed(backend, source, ending), expected)
        backend.free(source)
        backend.free(fork)

    def test_cost_bounds_the_room_taken(self, backend):
        source = backend.create()
        feed(backend, source, random_tokens(5, seed=8))
        fork = backend.fork(source, 5)
        for count in (1, 40, 23):
            room, cost = backend.free_tokens(), backend.cost(fork, count)
            feed(backend, fork, random_tokens(count, seed=count))
            assert room - backend.free_tokens() <= cost
        backend.free(source)
        backend.free(fork)

    def test_saved_state_restores_in_another_instance(self, backend, load):
        if backend.fingerprint is None:
            pytest.skip("this back end exports no state")
        length = 2 * SEGMENT_TOKENS
        stem, ending = random_tokens(length, seed=6), random_tokens(8, seed=7)
        source = backend.create()
        feed(backend, source, stem)
        ranges = (
            [(0, SEGMENT_TOKENS), (SEGMENT_TOKENS, length)]
            if backend.limits.rewinds
            else [(0, length)]
        )
        states = [(end, backend.export(source, start, end)) for start, end in ranges]
        other = load()
        assert other.fingerprint == backend.fingerprint
        restored = other.create()
        for end, state in states:
            assert not other.restore(restored, end, state[: len(state) // 2])
            assert other.restore(restored, end, state)
        self.assert_same(feed(other, restored, ending), feed(backend, source, ending))
        backend.free(source)
