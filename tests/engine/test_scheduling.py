"""Nobody waits behind another. Time here is the fake's own, so these tests are exact."""

from itertools import count, pairwise

import pytest

from stoker.core.engine import EngineRequest
from stoker.core.sampling import Sampling
from tests.engine.fakes import Paged, Rig, Stutter, noise

GREEDY = Sampling(temperature=0)
PLAIN_STEP = Paged.floor_seconds + Paged.token_seconds


def rig_with_chat(**options):
    rig = Rig(Paged(capacity=16384, batch_tokens=256), drafting=False, **options)
    rig.engine.submit(EngineRequest(0, noise(100, seed=0), 4000, GREEDY))
    rig.until(lambda: len(rig.results[0].times) == 10)
    return rig


def chat_times_behind_a_long_prompt(**options):
    rig = rig_with_chat(**options)
    rig.engine.submit(EngineRequest(1, noise(3000, seed=1), 1))
    rig.until(lambda: rig.results[1].outcome)
    return rig.results[0].times[9:]


def test_a_chat_keeps_short_gaps_and_a_quarter_of_its_speed_behind_a_long_prompt():
    times = chat_times_behind_a_long_prompt()
    assert 0.2 < max(later - earlier for earlier, later in pairwise(times)) < 0.3
    share = (len(times) - 1) * PLAIN_STEP / (times[-1] - times[0])
    assert 0.25 <= share < 0.4


class Slow(Stutter):
    """A grammar whose mask takes as long as five steps."""

    def __init__(self, clock):
        super().__init__()
        self.clock = clock

    def apply_mask(self, logits):
        self.clock.now += 5 * PLAIN_STEP


def test_time_spent_on_sampling_counts_against_the_step():
    rig = Rig(Paged(capacity=16384, batch_tokens=256), drafting=False)
    rig.engine.submit(EngineRequest(0, noise(100, seed=0), 4000), Slow(rig.backend.clock))
    rig.until(lambda: len(rig.results[0].times) == 10)
    rig.engine.submit(EngineRequest(1, noise(3000, seed=1), 1))
    rig.until(lambda: rig.results[1].outcome)
    assert max(later - earlier for earlier, later in pairwise(rig.results[0].times)) < 0.28


def test_the_step_time_is_a_setting():
    times = chat_times_behind_a_long_prompt(step_seconds=0.1)
    assert max(later - earlier for earlier, later in pairwise(times)) < 0.12


def test_with_nobody_receiving_chunks_are_as_large_as_is_fastest():
    rig = Rig(Paged(batch_tokens=256))
    rig.engine.submit(EngineRequest(0, noise(1024, seed=0), 1))
    for _ in range(4):
        rig.step()
    assert rig.results[0].outcome


def test_a_prompt_that_is_scored_is_read_in_smaller_chunks():
    rig = Rig(Paged(batch_tokens=256))
    rig.engine.submit(EngineRequest(0, noise(1024, seed=0), 1, logprobs=1, score_prompt=True))
    rig.step()
    assert rig.engine.stats.prompt_tokens_computed == 64


def test_a_short_request_does_not_wait_behind_a_long_prompt():
    rig = Rig(Paged(capacity=8192, batch_tokens=256))
    rig.engine.submit(EngineRequest(0, noise(6000, seed=0), 1))
    rig.step()
    rig.engine.submit(EngineRequest(1, noise(30, seed=1), 1))
    rig.step()
    assert rig.results[1].outcome.timings.prompt_seconds < 0.1


def first_token_times(*lengths):
    """The others arrive while the first is being read, as they do over HTTP."""
    rig = Rig(Paged(capacity=16384, batch_tokens=256), drafting=False, step_seconds=0.05)
    rig.run(EngineRequest(99, noise(200, seed=99), 2))
    for number, length in enumerate(lengths):
        rig.engine.submit(EngineRequest(number, noise(length, seed=number), 20, GREEDY))
        if not number:
            rig.step()
    rig.run()
    return [rig.results[number].times[0] for number in range(len(lengths))]


def test_a_burst_of_like_prompts_begins_replying_together():
    assert len(set(first_token_times(250, 240, 200, 300, 250))) == 1


@pytest.mark.parametrize("others", [[1500], [250] * 20], ids=["a long one", "a crowd"])
def test_a_prompt_does_not_wait_for_much_more_than_its_like(others):
    first, *later = first_token_times(250, *others)
    assert first < max(later) / 2


def test_a_long_prompt_is_not_starved_by_a_stream_of_short_ones():
    rig = Rig(Paged(capacity=16384, batch_tokens=64))
    rig.engine.submit(EngineRequest(0, noise(640, seed=0), 1))
    for number in count(1):
        rig.engine.submit(EngineRequest(number, noise(64, seed=number), 1))
        rig.step()
        if rig.results[0].outcome:
            break
        assert number < 45


def test_when_memory_runs_out_sequences_are_preempted_and_none_fails():
    requests = [EngineRequest(number, noise(20, seed=number), 150, GREEDY) for number in range(4)]
    tight, roomy = Rig(Paged(capacity=200), drafting=False), Rig(Paged(), drafting=False)
    assert [result.text for result in tight.run(*requests)] == [
        result.text for result in roomy.run(*requests)
    ]
    assert tight.backend.computed > roomy.backend.computed


def test_cancelling_stops_work_at_once_running_or_queued():
    rig = Rig(Paged(max_handles=2))
    for number in range(2):
        rig.engine.submit(EngineRequest(number, noise(20, seed=number), 1000))
    rig.step()
    assert (rig.engine.stats.running, rig.engine.stats.waiting) == (1, 1)
    rig.engine.cancel(0)
    rig.engine.cancel(1)
    assert rig.engine.idle


@pytest.mark.parametrize(
    "limits", [{"max_handles": 8}, {"capacity": 130}], ids=["sequences", "memory"]
)
def test_a_key_that_fills_the_engine_makes_way_for_another(limits):
    rig = Rig(Paged(**limits))
    for number in range(1, 20):
        rig.engine.submit(EngineRequest(number, noise(30, seed=number), 100, owner="greedy"))
    rig.step()
    rig.engine.submit(EngineRequest(0, noise(30, seed=0), 2, owner="modest"))
    rig.until(lambda: rig.results[0].outcome)
    assert not any(rig.results[number].outcome for number in range(1, 20))
    rig.run()
    assert all(rig.results[number].outcome.generated_tokens == 100 for number in range(1, 20))
