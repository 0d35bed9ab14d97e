import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.core.encoder import EncoderLimits, Text
from stoker.engine.batcher import Batcher


class Summing:
    """A text's vector is its length and the sum of its tokens."""

    def __init__(self, batch_tokens=512, batch_texts=512, padded=True):
        self.limits = EncoderLimits(1000, 2, batch_tokens, batch_texts, memory=0, padded=padded)
        self.batches = []

    def encode(self, texts):
        self.batches.append([len(text.tokens) for text in texts])
        return np.array([(len(text.tokens), text.tokens.sum()) for text in texts], np.float32)


def texts_of(lengths, token=1):
    return [Text(np.full(length, token + at, np.int32)) for at, length in enumerate(lengths)]


def completed(batcher):
    return [rows.request_id for rows in batcher.step() if rows.last]


@pytest.mark.parametrize("padded", [False, True])
def test_low_priority_texts_wait_for_all_others_and_then_share_batches(padded):
    encoder = Summing(batch_texts=2, padded=padded)
    batcher = Batcher(encoder)
    for request in range(4):
        batcher.submit(request, texts_of([10]), low_priority=True)
    assert (completed(batcher), batcher.stats.running) == ([0, 1], 0)
    batcher.submit(4, texts_of([11] * 3))
    assert [completed(batcher) for _ in range(3)] == [[], [4], [2, 3]]
    assert encoder.batches[1:3] == [[11, 11], [11]]


arrivals = st.lists(st.integers(1, 300), min_size=1, max_size=30)
actions = st.lists(st.one_of(arrivals, st.just("step"), st.integers(0, 20)), max_size=25)


@given(actions, st.integers(1, 600), st.integers(1, 8), st.booleans())
def test_each_request_gets_its_own_vectors_once_within_the_limits(
    actions, batch_tokens, batch_texts, padded
):
    encoder = Summing(batch_tokens, batch_texts, padded)
    batcher, waiting = Batcher(encoder), {}

    def step():
        for rows in batcher.step():
            texts = [waiting[rows.request_id].pop(index) for index in rows.indices]
            assert np.array_equal(rows.vectors, Summing().encode(texts))
            if rows.last:
                assert waiting.pop(rows.request_id) == {}

    for request, action in enumerate(actions):
        if action == "step":
            step()
        elif isinstance(action, int):
            batcher.cancel(action)
            waiting.pop(action, None)
        else:
            texts = texts_of(action, token=100 * request)
            waiting[request] = dict(enumerate(texts))
            batcher.submit(request, texts)
    while not batcher.idle:
        step()
    assert not waiting
    for batch in encoder.batches:
        assert len(batch) <= batch_texts
        assert (
            len(batch) == 1 or (len(batch) * max(batch) if padded else sum(batch)) <= batch_tokens
        )


def test_a_mixed_upload_needs_little_padding_and_fills_its_batches():
    lengths = random.Random(0).choices(range(5, 257), k=512)
    encoder = Summing()
    batcher = Batcher(encoder)
    batcher.submit(0, texts_of(lengths))
    while not batcher.idle:
        batcher.step()
    assert sum(len(batch) * max(batch) for batch in encoder.batches) < 1.02 * sum(lengths)
    assert sum(lengths) / len(encoder.batches) > 0.75 * 512


def test_without_padding_texts_of_any_length_share_a_batch():
    batcher = Batcher(Summing(padded=False))
    for request, length in enumerate([12, 300, 201, 200]):
        batcher.submit(request, texts_of([length]))
    assert completed(batcher) == [0, 1, 3]


@pytest.mark.parametrize("padded", [True, False])
def test_a_query_is_answered_in_the_next_step_of_an_upload(padded):
    batcher = Batcher(Summing(padded=padded))
    batcher.submit(0, texts_of([200] * 100))
    batcher.step()
    batcher.submit(1, texts_of([7]))
    assert completed(batcher) == [1]


def test_a_stream_of_queries_does_not_starve_an_upload():
    batcher = Batcher(Summing())
    batcher.submit(0, texts_of([200] * 10))
    finished = []
    for query in range(1, 30):
        batcher.submit(query, texts_of([7]))
        finished += completed(batcher)
    assert 0 in finished


def test_queries_of_different_clients_share_a_batch():
    batcher = Batcher(Summing())
    for request, length in enumerate([12, 10, 200, 9]):
        batcher.submit(request, texts_of([length]))
    assert completed(batcher) == [0, 1, 3]
