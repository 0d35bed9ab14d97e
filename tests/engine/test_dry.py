import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.core.sampling import Sampling
from stoker.engine.dry import Dry
from stoker.engine.sampler import Sampler
from tests.engine.fakes import Letters

WORDS = [b"a", b"b", b"c:", b"ab", b""]
tokens = st.lists(st.sampled_from([0, 0, 0, 0, 1, 1, 2, 3, 4]), max_size=25)


def by_the_book(history, sampling):
    """Each token's penalty, by comparing the end with every earlier place."""
    if sampling.dry_penalty_last_n > 0:
        history = history[-sampling.dry_penalty_last_n :]
    breakers = [text.encode() for text in sampling.dry_sequence_breakers if text]
    limit, text = len(history), b""
    for at, token in enumerate(history):
        for byte in WORDS[token]:
            text += bytes([byte])
            if text.endswith(tuple(breakers)):
                limit = len(history) - 1 - at
    penalties = [0.0] * len(WORDS)
    for at, token in enumerate(history):
        length = 0
        while length < min(at, limit) and history[at - 1 - length] == history[-1 - length]:
            length += 1
        excess = length - sampling.dry_allowed_length
        if at and excess >= 0 and not any(each in WORDS[token] for each in breakers):
            penalty = sampling.dry_multiplier * sampling.dry_base**excess
            penalties[token] = max(penalties[token], penalty)
    return penalties


def penalties(dry):
    logits = np.zeros(len(WORDS), np.float32)
    dry.penalise(logits)
    return (-logits).tolist()


@settings(max_examples=300)
@given(
    tokens.filter(bool),
    tokens,
    st.integers(0, 3),
    st.sampled_from([-1, -1, 1, 4, 9, 10**30]),
    st.sampled_from([(), ("",), (":",), ("ba", ":"), ("aab",)]),
)
def test_penalties_are_those_of_a_plain_search(prompt, reply, allowed, window, breakers):
    sampling = Sampling(
        dry_multiplier=0.8,
        dry_allowed_length=allowed,
        dry_penalty_last_n=window,
        dry_sequence_breakers=breakers,
    )
    dry, history = Dry(sampling, prompt, WORDS.__getitem__), list(prompt)
    for token in [*reply, 0]:
        assert penalties(dry) == pytest.approx(by_the_book(history, sampling))
        dry.record(token)
        history.append(token)


@pytest.mark.parametrize("cycle", [(0,), (1, 3, 0)])
def test_a_repeat_of_100_000_tokens_is_measured_whole(cycle):
    """Work that grew with the square of the length would never end."""
    sampling = Sampling(dry_multiplier=1, dry_base=1.0001, dry_allowed_length=0)
    history = cycle * (100_000 // len(cycle))
    dry = Dry(sampling, history[: -30 * len(cycle)], WORDS.__getitem__)
    for token in cycle * 30:
        dry.record(token)
    assert penalties(dry)[cycle[0]] == pytest.approx(1.0001 ** (len(history) - len(cycle)))


@pytest.mark.parametrize("temperature", [0, 1e-5, 1])
def test_the_only_token_that_a_grammar_allows_survives_any_penalty(temperature):
    sampler = Sampler(Sampling(temperature, dry_multiplier=1e300), 0, (1,) * 5000, Letters())
    assert sampler.sample(np.array([-np.inf, 0, -np.inf], np.float32)) == 1


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"dry_multiplier": 1}, 0), ({}, 2), ({"dry_multiplier": 1, "dry_penalty_last_n": 0}, 2)],
)
def test_the_sampler_leaves_a_loop_only_if_it_is_on(fields, expected):
    sampler = Sampler(Sampling(temperature=0, **fields), 0, (0, 1, 2, 0), Letters())
    sampler.record(1)
    assert sampler.sample(np.array([0.5, 0, 1], np.float32)) == expected
