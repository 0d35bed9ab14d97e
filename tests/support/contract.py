"""What the engine relies on in every back end.

A back end's tests subclass `BackendContract` and supply the fixture `load`: a function that loads
the model anew, and takes load options as keywords.
Its context must hold 256 tokens, and its vocabulary 256 ids.
"""

import numpy as np
import pytest

from stoker.backends import sizing
from stoker.core.backend import BLOCK_TOKENS, Chunk, Reservation
from stoker.core.models import LoadOptions
from stoker.engine.logprobs import log_softmax
from tests.support.pressure import run_under_pressure

MEMORY = 4 * 2**30


def load_options(cache_dir, **overrides):
    return LoadOptions(**{"cache_dir": cache_dir, "threads": 2, "memory": MEMORY} | overrides)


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
    return float(np.mean(_divergences(reference, logits)))


def median_kl(reference, logits):
    """For a mixture of experts, where a near tie gives a few tokens other experts."""
    return np.median(_divergences(reference, logits))


def _divergences(reference, logits):
    """Row by row, since fresh memory for whole tables in float64 costs more than the sums."""

    def normalised(row):
        row = row.astype(np.float64) - row.max()
        return row - np.log(np.exp(row).sum())

    rows = (map(normalised, np.atleast_2d(each)) for each in (reference, logits))
    return [
        (np.exp(expected) * (expected - actual)).sum()
        for expected, actual in zip(*rows, strict=True)
    ]


def resumes_anywhere(backend):
    handle = backend.create()
    backend.forward([Chunk(handle, [3, 4], 0)])
    point = backend.resume_point(handle, 1)
    backend.free(handle)
    return point == 1


def used_tokens(backend):
    return backend.limits.capacity - backend.free_tokens()


class BackendContract:
    tolerance = 1e-7
    """The mean KL by which two ways to the same logits may differ. Quantised models need more."""
    state_tokens = 0
    """At least `Limits.state_tokens`, in whole blocks. It sizes a cache before one is loaded."""
    tight_capacity = 384
    """It admits several sequences of 110 tokens, and cannot hold them once they have 168."""

    @pytest.fixture(scope="class")
    @classmethod
    def shared_backend(cls, load):
        return load()

    @pytest.fixture(scope="class")
    @classmethod
    def small(cls, load):
        """Another instance, whose KV cache starts no larger than its context."""
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(sizing, "_SHARED_TOKENS", 2 * cls.state_tokens)
            return load(context=256)

    @pytest.fixture
    def backend(self, shared_backend):
        yield shared_backend
        assert not used_tokens(shared_backend), "freeing every sequence must free every token"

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

    @pytest.mark.parametrize("position", [37, BLOCK_TOKENS, 70])
    def test_a_resume_point_can_be_forked_and_truncated_to(self, backend, position):
        stem, ending = random_tokens(70, seed=4), random_tokens(10, seed=5)
        source = backend.create()
        feed(backend, source, stem)
        point = backend.resume_point(source, position)
        assert point <= position
        assert point == position or (backend.limits.needs_checkpoints and position < len(stem))
        if point:
            fork = backend.fork(source, point)
            expected = alone(backend, stem[:point] + ending)[point:]
            self.assert_same(feed(backend, fork, ending), expected)
            backend.truncate(source, point)
            self.assert_same(feed(backend, source, ending), expected)
            backend.free(fork)
        backend.free(source)

    def test_rejected_drafts_leave_no_trace(self, backend):
        if not (count := min(backend.limits.max_draft_tokens, 4)):
            pytest.skip("this back end takes no drafts")
        text, other = random_tokens(80, seed=9), random_tokens(20, seed=10)
        expected, beside = alone(backend, text), alone(backend, other)
        handle, neighbour = backend.create(), backend.create()
        feed(backend, neighbour, other[:10])
        computed = known = len(feed(backend, handle, text[:58]))
        for step, accepted in enumerate((1, count, 0, count - 1)):
            end = known + 1 + accepted
            tokens = text[computed:end] + [2] * (count - accepted)
            chunks = [
                Chunk(neighbour, [other[10 + step]], 1),
                Chunk(handle, tokens, count + 1, count),
            ]
            wanted = np.concatenate([beside[10 + step][None], expected[known:end]])
            self.assert_same(backend.forward(chunks)[: len(wanted)], wanted)
            point = backend.resume_point(handle, end)
            assert computed <= point <= end
            assert point == end or accepted < count
            fork = backend.fork(handle, point)
            backend.truncate(handle, point)
            self.assert_same(feed(backend, fork, text[point:]), expected[point:])
            backend.free(fork)
            computed, known = point, end
        self.assert_same(feed(backend, handle, text[computed:]), expected[computed:])
        backend.free(handle)
        backend.free(neighbour)

    def test_cutting_blocks_off_a_sequence_frees_them(self, backend):
        text = random_tokens(3 * BLOCK_TOKENS + 5, seed=11)
        handle = backend.create()
        expected = feed(backend, handle, text)
        length = len(text)
        while point := backend.resume_point(handle, (length - 1) // BLOCK_TOKENS * BLOCK_TOKENS):
            backend.truncate(handle, length := point)
            assert 0 <= used_tokens(backend) - length <= backend.limits.state_tokens
        if length < len(text):
            self.assert_same(feed(backend, handle, text[length:]), expected[length:])
        backend.free(handle)

    def test_demand_is_what_the_sequences_come_to_take(self, backend):
        text = random_tokens(150, seed=12)
        source, stranger = backend.create(), backend.create()
        feed(backend, source, text[:40])
        # The fork is made only once its source has grown.
        forked = [Reservation(source, 40, 150), Reservation(source, 100, 130)]
        demand = backend.tokens_required([*forked, Reservation(None, 0, 20)])
        feed(backend, source, text[40:100])
        fork = backend.fork(source, 100)
        for handle, count in ((source, 50), (fork, 30), (stranger, 20)):
            feed(backend, handle, text[:count])
        assert 0 <= demand - used_tokens(backend) <= BLOCK_TOKENS + 3 * backend.limits.state_tokens
        for handle in (source, fork, stranger):
            backend.free(handle)

    def test_sequences_outlive_growing_and_shrinking(self, backend, small):
        limits = small.limits
        assert limits.max_growth % BLOCK_TOKENS == 0
        assert limits.memory + limits.max_growth * limits.token_bytes <= MEMORY
        texts = [random_tokens(2 * BLOCK_TOKENS, seed) for seed in range(5)]
        handles = [small.create() for _ in texts]
        feed(small, handles[0], texts[0][:-8])
        free = small.free_tokens()
        growth = min(limits.max_growth, 6 * BLOCK_TOKENS + 4 * self.state_tokens)
        small.resize(growth)
        assert small.free_tokens() == free + growth
        for text, handle in zip(texts[1:], handles[1:], strict=True):
            small.forward([Chunk(handle, text[:-9], 0)])
        small.forward(
            [Chunk(h, [text[-9]], 0) for h, text in zip(handles[1:], texts[1:], strict=True)]
        )
        assert small.free_tokens() >= 0
        for handle in handles[1:-1]:
            small.free(handle)
        small.resize(0)
        for index in (0, -1):
            expected = alone(backend, texts[index])[-8:]
            self.assert_same(feed(small, handles[index], texts[index][-8:]), expected)
            small.free(handles[index])
        assert not used_tokens(small)

    @pytest.mark.parametrize("length", [3, 130])
    def test_what_demand_admits_has_room_for_its_next_step(self, backend, length):
        """Or the scheduler would admit a fork and preempt it, in every step."""
        source = backend.create()
        feed(backend, source, random_tokens(130, seed=8))
        length = backend.resume_point(source, length) or 130
        demand = backend.tokens_required(
            [Reservation(source, 130, 194), Reservation(source, length, length + 64)]
        )
        fork = backend.fork(source, length)
        used = backend.limits.capacity - backend.free_tokens()
        taken = used + backend.tokens_to_append(source, 1) + backend.tokens_to_append(fork, 1)
        backend.free(source)
        backend.free(fork)
        assert taken <= demand

    def test_cost_bounds_the_tokens_taken(self, backend):
        source = backend.create()
        feed(backend, source, random_tokens(5, seed=8))
        fork = backend.fork(source, 5)
        for count in (1, 40, 23):
            free, cost = backend.free_tokens(), backend.tokens_to_append(fork, count)
            feed(backend, fork, random_tokens(count, seed=count))
            assert free - backend.free_tokens() <= cost
        backend.free(source)
        backend.free(fork)

    def test_segments_restore_in_another_instance(self, backend, small):
        if backend.fingerprint is None:
            pytest.skip("this back end exports no state")
        assert small.fingerprint == backend.fingerprint
        text, source = random_tokens(180, seed=6), backend.create()
        states, saved = [], 0
        for start, end in ((0, 70), (70, 170)):
            feed(backend, source, text[start:end])
            segments = backend.segments(source, saved, end)
            assert segments[0].start <= saved < segments[0].end
            assert not segments[-1].partial
            ends = [each.end for each in segments if not each.partial]
            assert ends == [backend.resume_point(source, each) for each in ends]
            states = [(each, state) for each, state in states if each.end <= segments[0].start]
            states += [(each, backend.export(source, each)) for each in segments]
            saved = segments[-1].end
            assert end - BLOCK_TOKENS < saved
            assert backend.segments(source, saved, end) == []
        restored, length = small.create(), 0
        for segment, state in states:
            assert segment.start == length
            assert not small.restore(restored, segment, state[: len(state) // 2])
            assert small.restore(restored, segment, state)
            length = segment.end
        self.assert_same(
            feed(small, restored, text[length:])[-10:], feed(backend, source, text[170:])
        )
        small.free(restored)
        backend.free(source)

    def test_the_engine_computes_the_same_through_preemption_and_drafts(self, backend):
        stem = random_tokens(70, seed=9)
        prompts = [stem + random_tokens(8, seed) for seed in range(4)]
        replies, outcomes, stats = run_under_pressure(backend, prompts, self.tight_capacity)
        assert stats.preemptions
        drafted = sum(each.timings.drafted_tokens for each in outcomes)
        accepted = sum(each.timings.accepted_tokens for each in outcomes)
        assert 0 < accepted < drafted or not backend.limits.max_draft_tokens
        for prompt, pieces in zip(prompts, replies, strict=True):
            tokens = [piece.token for piece in pieces]
            rows = alone(backend, prompt + tokens)[len(prompt) - 1 : -1, :256]
            expected = [log_softmax(row)[token] for row, token in zip(rows, tokens, strict=True)]
            errors = np.subtract([piece.logprob.logprob for piece in pieces], expected)
            # For small errors, a KL divergence is half the mean square of those in the logprobs.
            assert np.mean(errors**2) / 2 <= 2 * self.tolerance
