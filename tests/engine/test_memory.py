"""The KV cache under pressure: eviction, preemption, and a capacity that changes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.core.backend import BLOCK_TOKENS
from stoker.core.engine import EngineRequest
from stoker.core.sampling import Sampling
from stoker.engine import prefix_cache
from stoker.engine.disk_cache import DiskCache
from stoker.engine.sequence import Status
from tests.engine.fakes import KINDS, Paged, Rig, noise

GREEDY = Sampling(temperature=0)


def distinct(number, length):
    """No two share their first token."""
    return (number % 7, number // 7, *noise(length - 2, seed=number))


def cached_tokens(rig, prompt):
    return rig.run(EngineRequest(len(rig.results), prompt, 1))[0].outcome.cached_tokens


def test_a_short_request_takes_only_the_tail_of_a_long_conversation():
    rig = Rig(Paged(capacity=2020))
    cached_tokens(rig, distinct(0, 2000))
    cached_tokens(rig, distinct(1, 45))
    assert 2000 - 2 * BLOCK_TOKENS <= cached_tokens(rig, distinct(0, 2000)) < 2000


def test_conversations_that_take_turns_and_do_not_fit_each_keep_a_part():
    rig = Rig(Paged(capacity=8 * 512, batch_tokens=256))
    for _ in range(3):
        cached = [cached_tokens(rig, distinct(number, 512)) for number in range(12)]
    assert min(cached) >= 128


def test_what_is_in_use_outlasts_what_is_not():
    rig = Rig(Paged(capacity=1024, batch_tokens=256))
    cached_tokens(rig, distinct(0, 256))
    for number in range(2, 20):
        assert cached_tokens(rig, distinct(1, 256)) == (255 if number > 2 else 0)
        cached_tokens(rig, distinct(number, 256))
    assert cached_tokens(rig, distinct(0, 256)) == 0


@pytest.mark.parametrize("kind", KINDS)
def test_with_two_handles_the_next_turn_is_a_hit(kind):
    rig = Rig(kind(max_handles=2), drafting=False)
    prompt = distinct(0, 100)
    [first] = rig.run(EngineRequest(0, prompt, 5, GREEDY, checkpoints=(99,)))
    reply = tuple(piece.token for piece in first.pieces)
    assert cached_tokens(rig, (*prompt, *reply, 1, 2)) == 104


def test_a_preempted_sequence_computes_again_only_what_was_evicted():
    requests = [EngineRequest(0, distinct(0, 20), 150), EngineRequest(1, distinct(1, 800), 150)]
    rig = Rig(Paged(capacity=1040), drafting=False)
    rig.run(*requests)
    assert rig.engine.stats.preemptions == 1
    assert 0 < rig.backend.computed - (20 + 800 + 2 * 149) <= 2 * BLOCK_TOKENS


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(2, 400), st.integers(1, 200)), min_size=2, max_size=6))
def test_recomputation_is_bounded_by_what_others_needed(shapes):
    """Only a reply's growth and the rounding to blocks can evict a preempted sequence."""
    rig = Rig(Paged(capacity=600), drafting=False)
    rig.run(*(EngineRequest(n, distinct(n, size), reply) for n, (size, reply) in enumerate(shapes)))
    preemptions, generated = rig.engine.stats.preemptions, sum(reply for _, reply in shapes)
    recomputed = rig.backend.computed - sum(size + reply - 1 for size, reply in shapes)
    assert preemptions <= generated / 32
    assert recomputed <= generated + BLOCK_TOKENS * preemptions


def test_cancelling_a_request_that_did_not_fit_lets_the_next_one_in():
    rig = Rig(Paged(capacity=1200), drafting=False)
    rig.engine.submit(EngineRequest(0, distinct(0, 150), 1000))
    rig.engine.submit(EngineRequest(1, distinct(1, 1150), 10))
    rig.step()
    assert rig.status(1) is Status.WAITING
    rig.engine.cancel(1)
    rig.engine.submit(EngineRequest(2, distinct(2, 10), 1))
    rig.step()
    assert rig.results[2].outcome


@pytest.mark.parametrize("kind", KINDS)
def test_sequences_that_share_a_prefix_are_admitted_if_they_really_share_it(kind):
    rig = Rig(kind(capacity=1000), drafting=False)
    for number in range(5):
        rig.engine.submit(EngineRequest(number, (*distinct(0, 600), number), 10))
    rig.step()
    assert rig.engine.stats.running == (5 if issubclass(kind, Paged) else 1)
    rig.run()
    assert rig.engine.stats.preemptions == 0


def test_a_sequence_preempted_while_restoring_can_come_back_as_a_follower(tmp_path):
    def start():
        backend = Paged(max_handles=6)
        return Rig(backend, DiskCache(backend, tmp_path, 10**6), drafting=False)

    saved = distinct(0, 640)
    rig = start()
    [expected] = rig.run(EngineRequest(0, saved, 5, GREEDY))
    rig.engine.close()

    rig = start()
    rig.engine.submit(EngineRequest(0, distinct(1, 9), 2, owner="a"))
    rig.engine.submit(EngineRequest(1, distinct(2, 9), 2, owner="a"))
    rig.engine.submit(EngineRequest(2, saved, 5, GREEDY, owner="a"))
    rig.step()
    assert rig.status(2) is Status.RESTORING
    rig.engine.submit(EngineRequest(3, saved, 5, GREEDY, owner="b"))
    rig.step()
    assert rig.status(2) is Status.PREEMPTED
    rig.step()
    assert rig.status(2) is Status.WAITING_FOR_PREFIX
    rig.run()
    assert rig.results[2].text == rig.results[3].text == expected.text


def test_it_asks_to_grow_before_it_must_evict():
    rig = Rig(Paged(capacity=512))
    cached_tokens(rig, distinct(0, 200))
    assert rig.engine.growth_wanted == 0
    for number in range(1, 7):
        cached_tokens(rig, distinct(number, 200))
        rig.engine.resize(rig.engine.growth_wanted)
    assert rig.engine.stats.kv_tokens_total == 512 + rig.backend.limits.max_growth
    assert cached_tokens(rig, distinct(0, 200)) == 199


def test_it_asks_to_grow_for_a_request_that_does_not_fit():
    rig = Rig(Paged(capacity=512))
    for number in range(2):
        rig.engine.submit(EngineRequest(number, distinct(number, 260), 100))
    rig.step()
    assert rig.status(1) is Status.WAITING
    rig.engine.resize(rig.engine.growth_wanted)
    rig.step()
    assert rig.status(1) is Status.RUNNING


@pytest.mark.parametrize(("state_tokens", "grows"), [(0, False), (400, True)])
def test_it_asks_to_grow_for_the_state_of_a_short_request(state_tokens, grows):
    rig = Rig(Paged(capacity=512, state_tokens=state_tokens))
    rig.engine.submit(EngineRequest(0, distinct(0, 10), 100))
    assert (rig.engine.growth_wanted > 0) == grows


@pytest.mark.parametrize("kind", KINDS)
def test_shrinking_preempts_what_does_not_fit_and_fails_nothing(kind):
    requests = [EngineRequest(number, distinct(number, 300), 60, GREEDY) for number in range(3)]
    rig = Rig(kind(capacity=512))
    rig.engine.resize(1024)
    for request in requests:
        rig.engine.submit(request)
    rig.until(lambda: all(rig.results[number].pieces for number in range(3)))
    rig.engine.resize(0)
    assert (rig.engine.stats.running, rig.engine.stats.kv_tokens_total) == (1, 512)
    rig.run()
    expected = [result.text for result in Rig(kind()).run(*requests)]
    assert [rig.results[number].text for number in range(3)] == expected


def test_keys_and_logprobs_behind_a_shared_prefix_are_bounded(monkeypatch):
    monkeypatch.setattr(prefix_cache, "_SHARED_KEY_TOKENS", 0)
    monkeypatch.setattr(prefix_cache, "_LOGPROB_BYTES", 200_000)
    rig = Rig(Paged(capacity=1024, max_handles=4096))
    for number in range(20):
        prompt = (*noise(200, seed=0), *distinct(number, 2))
        [result] = rig.run(EngineRequest(number, prompt, 1, logprobs=1, score_prompt=True))
    entries = rig.engine._kv._cache._entries
    assert (len(entries), sum(bool(each.prompt_logprobs) for each in entries)) == (10, 3)
    assert result.outcome.cached_tokens >= 199
