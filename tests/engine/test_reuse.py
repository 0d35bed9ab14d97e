"""Nothing is computed twice."""

import errno
import stat
from dataclasses import replace

import pytest

from stoker.core.engine import EngineRequest
from stoker.core.sampling import Sampling
from stoker.engine import state_folder
from stoker.engine.disk_cache import DiskCache
from tests.engine.fakes import Recurrent, Rewindable, Rig, noise

GREEDY = Sampling(temperature=0)
SYSTEM = noise(300, seed=0)
both_kinds = pytest.mark.parametrize("kind", [Rewindable, Recurrent])


def chat(number, question, **fields):
    prompt = SYSTEM + question
    return EngineRequest(
        number, prompt, 5, GREEDY, checkpoints=(len(SYSTEM), len(prompt) - 1), **fields
    )


def on_disk(kind, folder, cap=10**6, fingerprint="fake"):
    backend = kind()
    backend.fingerprint = fingerprint
    return Rig(backend, DiskCache(backend, folder, cap), drafting=False)


def serve_once(kind, folder, job, **options):
    rig = on_disk(kind, folder, **options)
    [result] = rig.run(job)
    rig.engine.close()
    return result


@both_kinds
def test_the_next_turn_computes_only_what_is_new(kind):
    rig = Rig(kind(), drafting=False)
    [first] = rig.run(chat(0, (0, 1, 2)))
    history = (0, 1, 2, *(piece.token for piece in first.pieces))
    before = rig.backend.computed
    [second] = rig.run(chat(1, (*history, 3, 3)))
    assert second.outcome.cached_tokens == 300 + len(history) - 1
    assert rig.backend.computed - before == 3 + 4
    assert second.outcome.timings.diverged_at is None


@both_kinds
def test_another_user_reuses_the_system_prompt(kind):
    rig = Rig(kind())
    rig.run(chat(0, (0, 1, 2)))
    [other] = rig.run(chat(1, (4, 4, 4)))
    assert other.outcome.cached_tokens == other.outcome.timings.diverged_at == 300


@both_kinds
def test_requests_that_arrive_together_compute_their_prefix_once(kind):
    rig = Rig(kind(), drafting=False)
    results = rig.run(*(EngineRequest(user, (*SYSTEM, user, 1, 1), 1, GREEDY) for user in range(6)))
    assert [result.outcome.cached_tokens for result in results] == [0] + [300] * 5
    assert rig.backend.computed == 300 + 6 * 3


@both_kinds
def test_choices_share_their_prompt_and_differ(kind):
    rig = Rig(kind(), drafting=False)
    results = rig.run(
        *(EngineRequest(choice, SYSTEM, 20, Sampling(seed=1), choice) for choice in range(3))
    )
    assert rig.backend.computed == 299 + 3 * 20
    assert len({result.text for result in results}) == 3


@both_kinds
def test_a_cancelled_prompt_keeps_its_progress(kind):
    rig = Rig(kind())
    rig.engine.submit(chat(0, (1,)))
    rig.step()
    rig.step()
    rig.engine.cancel(0)
    assert rig.run(chat(1, (1,)))[0].outcome.cached_tokens == 128


@both_kinds
def test_a_salt_keeps_entries_apart_in_memory_in_flight_and_on_disk(kind, tmp_path):
    rig = on_disk(kind, tmp_path)
    together = rig.run(chat(0, (1,), cache_salt="a"), chat(1, (1,), cache_salt="b"))
    later = rig.run(chat(2, (1,)), chat(3, (1,), cache_salt="a"))
    rig.engine.close()
    assert [result.outcome.cached_tokens for result in together + later] == [0, 0, 0, 300]


def test_the_least_recently_used_prefix_is_evicted():
    rig = Rig(Rewindable(capacity=250))
    prompts = [(first, *noise(99, seed=first)) for first in range(3)]
    order = [0, 1, 0, 2, 0, 1]
    cached = [
        rig.run(EngineRequest(at, prompts[which], 1))[0].outcome.cached_tokens
        for at, which in enumerate(order)
    ]
    assert cached == [0, 0, 99, 0, 99, 0]


@pytest.mark.parametrize(("kind", "restored"), [(Rewindable, 256), (Recurrent, 302)])
def test_prefixes_survive_a_restart_in_a_private_folder(kind, restored, tmp_path):
    first = serve_once(kind, tmp_path / "prefixes", chat(0, (0, 1, 2)))
    again = serve_once(kind, tmp_path / "prefixes", chat(0, (0, 1, 2)))
    assert (again.text, again.outcome.cached_tokens) == (first.text, restored)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o700, 0o600}


def test_other_weights_share_nothing(tmp_path):
    serve_once(Rewindable, tmp_path, chat(0, (1,)))
    assert (
        serve_once(Rewindable, tmp_path, chat(0, (1,)), fingerprint="other").outcome.cached_tokens
        == 0
    )


def test_a_longer_conversation_writes_only_what_is_new(tmp_path):
    serve_once(Rewindable, tmp_path, chat(0, (1,)))
    before = {path: path.stat().st_ino for path in tmp_path.rglob("*.state")}
    serve_once(Rewindable, tmp_path, chat(0, noise(100, seed=1)))
    after = {path: path.stat().st_ino for path in tmp_path.rglob("*.state")}
    assert (len(before), len(after)) == (4, 6)
    assert before.items() <= after.items()


def test_a_damaged_segment_is_recomputed_and_saved_again(tmp_path):
    job = chat(0, (1,))
    first = serve_once(Rewindable, tmp_path, job)
    [third] = tmp_path.rglob("192-*")
    third.write_bytes(third.read_bytes()[:-3])
    runs = [serve_once(Rewindable, tmp_path, job) for _ in range(2)]
    assert [(run.text, run.outcome.cached_tokens) for run in runs] == [
        (first.text, 128),
        (first.text, 256),
    ]


def test_the_cap_drops_the_oldest_prefix_from_its_end(tmp_path):
    cap = 11 * (64 + 16)
    jobs = [EngineRequest(0, noise(260, seed), 1) for seed in range(3)]
    for job in jobs:
        serve_once(Rewindable, tmp_path, job, cap=cap)
        assert sum(path.stat().st_size for path in tmp_path.rglob("*.state")) <= cap
    oldest, *newer = (serve_once(Rewindable, tmp_path, job).outcome.cached_tokens for job in jobs)
    assert 0 < oldest < 256
    assert newer == [256, 256]


def test_a_full_disk_costs_nothing_but_a_warning(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(state_folder, "_checksum", full)
    assert serve_once(Rewindable, tmp_path, chat(0, (1,))).outcome.reason == "length"
    assert caplog.text.count("No space left") == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_two_engines_share_a_folder(tmp_path):
    one, other = on_disk(Rewindable, tmp_path), on_disk(Rewindable, tmp_path)
    one.run(chat(0, (1,)))
    one.engine.close()
    [result] = other.run(replace(chat(0, (2,)), max_tokens=1))
    other.engine.close()
    assert result.outcome.cached_tokens == 256
