"""Sharing state among sequences, and copying and saving a state of any layout."""

import gc
import weakref
from collections import namedtuple
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stoker.backends.sequential.backend import SequentialBackend
from stoker.backends.sequential.runner import ModelRunner, recomputing
from stoker.backends.sequential.state import Archive, clone, leaves, size_in_bytes
from stoker.core.backend import Chunk, Limits

CAPACITY = 10_000
WITNESS = np.arange(4, dtype=np.float32)
Pair = namedtuple("Pair", "left right")


def hashes(tokens, start=0):
    """A row for each token, which depends on all before it."""
    return np.float32([[start := (31 * start + token) % 1_000_003] for token in tokens])


def hashing_step(feed):
    state = feed.state if feed.past else np.zeros(1, np.int64)
    rows = hashes(feed.tokens, state[0])
    state[0] = rows[-1, 0]
    return rows, state


def hashing_backend(splices):
    runner = (
        recomputing(lambda tokens, _: hashes(tokens))
        if splices
        else ModelRunner(
            hashing_step, lambda feeds: np.concatenate([hashing_step(f)[0] for f in feeds])
        )
    )
    limits = Limits(1000, 1, CAPACITY, max_handles=99, batch_tokens=999, memory=0)
    return SequentialBackend(runner, limits, None, None)


def run_some(backend, histories, draw):
    chunks = []
    for handle in draw(st.lists(st.sampled_from(list(histories)), min_size=1, unique=True)):
        tokens = draw(st.lists(st.integers(1, 99), min_size=1, max_size=3))
        chunks.append(Chunk(handle, tokens, draw(st.integers(0, len(tokens))), len(tokens) - 1))
    least = backend.free_tokens() - sum(
        backend.tokens_to_append(each.handle, len(each.tokens)) for each in chunks
    )
    expected = []
    for chunk in chunks:
        history = histories[chunk.handle] = histories[chunk.handle] + chunk.tokens
        expected += hashes(history)[len(history) - chunk.logit_count :].tolist()
    assert backend.forward(chunks).tolist() == expected
    assert backend.free_tokens() >= least


@pytest.mark.parametrize("splices", [True, False])
@given(data=st.data())
def test_any_mix_of_calls_keeps_sequences_apart_and_accounts_for_tokens(splices, data):
    backend, histories = hashing_backend(splices), {}
    actions = st.sampled_from(["run", "run", "fork", "fork", "truncate", "free", "create"])
    for action in data.draw(st.lists(actions, min_size=8, max_size=16)):
        if action == "create" or not histories:
            histories[backend.create()] = []
            continue
        handle = data.draw(st.sampled_from(list(histories)))
        held = len(histories[handle])
        length = backend.resume_point(handle, data.draw(st.integers(0, held))) or held
        if action == "fork":
            histories[backend.fork(handle, length)] = histories[handle][:length]
        elif action == "truncate":
            backend.truncate(handle, length)
            histories[handle] = histories[handle][:length]
        elif action == "free":
            backend.free(handle)
            del histories[handle]
        else:
            run_some(backend, histories, data.draw)
    for handle in histories:
        backend.free(handle)
    assert backend.free_tokens() == CAPACITY


def test_cuts_copy_state_once_and_not_at_all_before_its_own_step():
    backend = hashing_backend(splices=True)
    cached, running = backend.create(), backend.create()
    backend.forward([Chunk(handle, [1] * 200, 0) for handle in (cached, running)])
    whole = weakref.ref(backend._sequences[cached].store.state)
    backend.truncate(running, 198)
    for length in (192, 128, 64):
        backend.truncate(cached, length)
    with mock.patch("stoker.backends.sequential.backend.clone", side_effect=clone) as copies:
        backend.forward([Chunk(running, [1], 0)])
        assert [len(call.args[0]) for call in copies.call_args_list] == [64]
        copies.reset_mock()
    gc.collect()
    assert whole() is None
    assert backend.free_tokens() == CAPACITY - 64 - 199


@dataclass(frozen=True, slots=True)
class Layer:
    memory: torch.Tensor
    position: int


class Cache:
    def __init__(self, value):
        self.layers = [Layer(torch.full((2, 3), value, dtype=torch.bfloat16).T, value), None]
        self.named = {"pair": Pair(np.full(4, value, np.int16), value / 2), "on": value > 1}
        self.activation = torch.nn.functional.silu


def described(state):
    return [type(state), *((path, repr(leaf)) for path, leaf in leaves(state).items())]


def test_a_clone_shares_no_memory():
    original = Cache(3)
    twin = clone(original)
    original.layers[0].memory.zero_()
    original.named["pair"].left[:] = 0
    assert described(twin) == described(Cache(3))
    assert size_in_bytes(twin) >= 6 * 2 + 4 * 2


def test_a_state_is_read_back_with_its_types():
    archive = Archive(Cache(1), WITNESS)
    assert described(archive.load(archive.dump(Cache(3), 5), 5)) == described(Cache(3))


def test_a_state_of_another_length_layout_or_model_is_refused():
    data = Archive(Cache(1), WITNESS).dump(Cache(3), 5)
    assert Archive(Cache(1), WITNESS).load(data, 6) is None
    assert Archive(Cache(1).layers, WITNESS).load(data, 5) is None
    assert Archive(Cache(1), WITNESS + 0.1).load(data, 5) is None
