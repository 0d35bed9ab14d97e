"""A job fills an idle engine, and costs people neither time nor their cached conversations."""

from dataclasses import replace
from itertools import pairwise

import pytest

from stoker.core.engine import EngineRequest, EngineStats
from stoker.core.sampling import Sampling
from stoker.engine.disk_cache import DiskCache
from stoker.engine.sequence import Status
from tests.engine.fakes import KINDS, Hybrid, Paged, Rig, Small, noise, span

GREEDY = Sampling(temperature=0)
INSTRUCTION = noise(300, seed=0)
RECORD = 12
PERSON = 1000


def line(number, max_tokens=3, prefix=INSTRUCTION):
    prompt = (*prefix, number % 7, *noise(RECORD - 1, seed=100 + number))
    return EngineRequest(number, prompt, max_tokens, GREEDY, low_priority=True)


def chat(number=0, length=40, max_tokens=10):
    return EngineRequest(PERSON + number, noise(length, seed=PERSON + number), max_tokens, GREEDY)


def start(rig, requests):
    for request in requests:
        rig.engine.submit(request)
    rig.until(lambda: all(rig.results[request.id].pieces for request in requests))


def answer(rig, request):
    """Its result, with times from its arrival."""
    arrived, result = rig.backend.clock.now, rig.results[request.id]
    rig.engine.submit(request)
    rig.until(lambda: result.outcome)
    return replace(result, times=[time - arrived for time in result.times])


def run_job(rig, lines, in_flight=12):
    """As a job's runner does. Returns the most tokens in the KV cache, and the most handles."""
    tokens = handles = 0
    lines = list(lines)
    while lines or not rig.engine.idle:
        while lines and len(rig.engine._sequences) < in_flight:
            rig.engine.submit(lines.pop(0))
        rig.step()
        tokens = max(tokens, rig.engine.stats.kv_tokens_used)
        handles = max(handles, len(rig.backend.live))
    return tokens, handles


def step_seconds(rig, requests):
    for request in requests:
        rig.engine.submit(request)
    times = [rig.backend.clock.now]
    while not rig.engine.idle:
        rig.step()
        times.append(rig.backend.clock.now)
    return [later - earlier for earlier, later in pairwise(times)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_chat_is_as_quick_as_alone_and_the_lines_it_displaces_compute_nothing_twice(kind):
    def make():
        return Rig(kind(capacity=8192, max_handles=16), drafting=False)

    lines, alone, rig = [line(number, 20) for number in range(8)], make(), make()
    start(rig, lines)
    assert answer(rig, chat()).times == pytest.approx(answer(alone, chat()).times)
    assert rig.status(7) is Status.PREEMPTED
    rig.run()
    alone.run(*lines)
    assert rig.backend.computed == alone.backend.computed


def test_a_crowd_can_displace_more_lines_than_are_kept_when_they_finish():
    rig = Rig(Paged(max_handles=128, batch_tokens=12), drafting=False)
    lines = [line(number, 100, prefix=()) for number in range(12)]
    start(rig, lines)
    rig.run(*(chat(number, 5, 1) for number in range(12)))
    assert rig.engine._scheduler.lanes.low_priority.preemptions == 12
    assert rig.backend.computed <= 12 * (RECORD + 99) + 12 * 5
    assert not rig.engine._kv._tiers._preempted


def test_lines_count_as_neither_running_nor_waiting_nor_preempted():
    rig = Rig(Paged(max_handles=4))
    for number in range(5):
        rig.engine.submit(line(number))
    rig.step()
    answer(rig, chat())
    stats = replace(rig.engine.stats, kv_tokens_used=0, kv_tokens_total=0, tokens_generated=0)
    assert replace(stats, prompt_tokens_computed=0) == EngineStats()


def test_a_person_forks_what_a_paused_line_has_computed_and_does_not_wait_for_the_rest():
    rig = Rig(Paged())
    rig.engine.submit(line(0))
    rig.step()
    computed = rig.backend.computed
    result = answer(rig, EngineRequest(PERSON, INSTRUCTION, 1))
    assert 0 < result.outcome.cached_tokens == computed


def test_a_person_waits_for_no_image_of_a_line():
    rig = Rig(Paged())
    rig.engine.submit(replace(line(0), media=(span(0, 200, b"line"),)))
    rig.step()
    answer(rig, replace(chat(), media=(span(0, 20, b"person"),)))
    assert rig.backend.encoded == [b"person"]
    rig.run()


def test_a_person_waits_for_no_restore_of_a_line(tmp_path):
    def make():
        backend = Paged()
        return Rig(backend, DiskCache(backend, tmp_path, 10**6), drafting=False)

    earlier = make()
    earlier.run(EngineRequest(0, INSTRUCTION, 1))
    expected = answer(earlier, chat()).times
    earlier.engine.close()
    rig = make()
    rig.engine.submit(line(0))
    rig.step()
    assert answer(rig, chat()).times == pytest.approx(expected)
    assert rig.status(0) is Status.RESTORING
    rig.engine.close()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("in_flight", [3, 24])
def test_a_job_computes_its_instruction_once(kind, in_flight):
    rig = Rig(kind(capacity=16384), drafting=False)
    run_job(rig, map(line, range(40)), in_flight)
    assert rig.engine.stats.prompt_tokens_computed <= len(INSTRUCTION) + 40 * RECORD


def test_lines_that_come_one_by_one_share_the_checkpoint_of_their_system_prompt_and_no_other():
    rig, checkpoints = Rig(Hybrid()), (len(INSTRUCTION), len(INSTRUCTION) + RECORD - 2)
    run_job(rig, (replace(line(number), checkpoints=checkpoints) for number in range(12)), 1)
    assert rig.engine.stats.prompt_tokens_computed == len(INSTRUCTION) + 12 * RECORD
    assert len(rig.engine._kv._tiers._checkpoints) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_memory_does_not_grow_with_the_lines_and_none_is_saved(kind, tmp_path):
    backend = kind(capacity=32768, max_handles=4096)
    rig = Rig(backend, DiskCache(backend, tmp_path, 10**6), drafting=False)
    few = run_job(rig, map(line, range(40)))
    many = run_job(rig, map(line, range(40, 160)))
    answer(rig, line(160))
    assert rig.engine.idle, "it would take a conversation's place among those to be saved"
    rig.engine.close()
    assert many == pytest.approx(few, rel=0.15)
    assert not list(tmp_path.rglob("*.state"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_in_a_tight_cache_keeps_its_instruction_and_a_conversation(kind):
    rig, first = Rig(kind(capacity=1536, max_handles=32), drafting=False), chat(0, 500, 1)
    answer(rig, first)
    run_job(rig, (line(number, 40) for number in range(24)))
    assert rig.engine.stats.prompt_tokens_computed <= 500 + len(INSTRUCTION) + 24 * RECORD
    second = EngineRequest(PERSON + 1, (*first.prompt, 0, 0), 1)
    assert answer(rig, second).outcome.cached_tokens >= 500


def test_a_cache_that_is_full_of_conversations_gives_a_job_half_and_no_more():
    rig = Rig(Paged(capacity=1024), drafting=False)
    rig.run(*(chat(number, 128, 1) for number in range(8)))
    lines = [line(number, 150, prefix=()) for number in range(8)]
    start(rig, lines)
    rig.run()
    assert 512 - 64 <= rig.engine._kv._cache.tokens <= 512


@pytest.mark.parametrize("need", ["prompt", "restore", "shrinking"])
def test_lines_give_up_their_room_before_a_conversation_does(need, tmp_path):
    backend, long, conversation = Paged(capacity=512), chat(0, 260, 1), chat(1, 200, 1)
    rig = Rig(backend, DiskCache(backend, tmp_path, 10**6), drafting=False)
    if need == "restore":
        rig.run(replace(long, id=PERSON + 2))
        rig.engine._kv._cache.evict_until(lambda: False)
    rig.engine.resize(192)
    rig.run(conversation)
    start(rig, [line(number, 50, noise(70, seed=number)) for number in range(4)])
    if need == "shrinking":
        rig.engine.resize(0)
    else:
        assert answer(rig, long).outcome.cached_tokens == (256 if need == "restore" else 0)
    assert rig.status(3) is Status.PREEMPTED
    assert answer(rig, replace(conversation, id=PERSON + 3)).outcome.cached_tokens == 199
    rig.engine.close()


def test_a_jobs_steps_are_full_and_near_the_time_that_a_step_should_take():
    rig = Rig(Paged(capacity=16384, batch_tokens=256), drafting=False)
    lines = [line(number, 40, noise(150, seed=number)) for number in range(12)]
    seconds = step_seconds(rig, lines)
    assert max(seconds) < 0.3
    assert min(seconds[2:15]) > 0.2


def test_steps_are_longer_where_short_ones_would_be_spent_on_reading_the_weights():
    backend = Paged(capacity=16384, batch_tokens=256)
    backend.floor_seconds = 0.2
    rig = Rig(backend, drafting=False)
    rig.run(chat())
    steps = backend.steps
    rig.run(*(line(number, 1, noise(244, seed=number)) for number in range(8)))
    assert backend.steps - steps <= 9


def test_lines_leave_the_draft_model_to_people():
    draft = Small()
    rig = Rig(Paged(), draft=draft)
    rig.run(line(0, 60, prefix=()))
    assert not draft.live
    rig.run(chat(max_tokens=60))
    assert draft.computed
