"""Nothing is computed twice."""

import errno
import stat
from dataclasses import replace
from itertools import count

import pytest

from stoker.core.engine import EngineRequest
from stoker.core.sampling import Sampling
from stoker.engine import state_folder
from stoker.engine.disk_cache import DiskCache
from tests.engine.fakes import KINDS, Hybrid, Paged, Recurrent, Rig, noise, span

GREEDY = Sampling(temperature=0)
SYSTEM = noise(300, seed=0)
every_kind = pytest.mark.parametrize("kind", KINDS)


def chat(number, question, **fields):
    prompt = SYSTEM + question
    checkpoints = (len(SYSTEM), len(prompt) - 1)
    return EngineRequest(number, prompt, 5, GREEDY, checkpoints=checkpoints, **fields)


def on_disk(kind, folder, cap=10**6, fingerprint="fake"):
    backend = kind()
    backend.fingerprint = fingerprint
    return Rig(backend, DiskCache(backend, folder, cap), drafting=False)


def serve_once(kind, folder, request, **options):
    rig = on_disk(kind, folder, **options)
    [result] = rig.run(request)
    rig.engine.close()
    return result


@every_kind
def test_the_next_turn_computes_only_what_is_new(kind):
    rig = Rig(kind(), drafting=False)
    [first] = rig.run(chat(0, (0, 1, 2)))
    history = (0, 1, 2, *(piece.token for piece in first.pieces))
    before = rig.backend.computed
    [second] = rig.run(chat(1, (*history, 3, 3)))
    assert second.outcome.cached_tokens == 300 + len(history) - 1
    assert rig.backend.computed - before == 3 + 4
    assert second.outcome.timings.diverged_at is None


@every_kind
def test_another_user_reuses_the_system_prompt(kind):
    rig = Rig(kind())
    rig.run(chat(0, (0, 1, 2)))
    [other] = rig.run(chat(1, (4, 4, 4)))
    assert other.outcome.cached_tokens == other.outcome.timings.diverged_at == 300


@every_kind
def test_a_prefix_that_ends_at_no_checkpoint_is_reused_once_it_has_come_twice(kind):
    rig = Rig(kind())
    requests = (EngineRequest(user, (*SYSTEM, user, 1, 1), 1, GREEDY) for user in range(3))
    reused = [rig.run(request)[0].outcome.cached_tokens for request in requests]
    assert reused == [0, 0 if kind.needs_checkpoints else 300, 300]


@every_kind
def test_requests_that_arrive_together_compute_their_prefix_once(kind):
    rig = Rig(kind(), drafting=False)
    results = rig.run(*(EngineRequest(user, (*SYSTEM, user, 1, 1), 1, GREEDY) for user in range(6)))
    assert [result.outcome.cached_tokens for result in results] == [0] + [300] * 5
    assert rig.backend.computed == 300 + 6 * 3


@every_kind
def test_choices_share_their_prompt_and_differ(kind):
    rig = Rig(kind(), drafting=False)
    results = rig.run(
        *(EngineRequest(choice, SYSTEM, 20, Sampling(seed=1), choice) for choice in range(3))
    )
    assert rig.backend.computed == 299 + 3 * 20
    assert len({result.text for result in results}) == 3


@every_kind
def test_a_cancelled_prompt_keeps_its_progress(kind):
    rig = Rig(kind())
    rig.engine.submit(chat(0, (1,)))
    rig.step()
    rig.step()
    rig.engine.cancel(0)
    assert rig.run(chat(1, (1,)))[0].outcome.cached_tokens == 128


def picture(digest):
    return (span(0, 50, digest),)


@every_kind
@pytest.mark.parametrize(
    ("field", "one", "other"),
    [("cache_salt", "a", "b"), ("adapter", "a", "b"), ("media", picture(b"a"), picture(b"b"))],
)
def test_the_key_keeps_state_apart_in_flight_in_memory_and_on_disk(
    kind, field, one, other, tmp_path
):
    def cached(rig, *values):
        given = [{field: value} if value else {} for value in values]
        results = rig.run(*(chat(next(ids), (1,), **fields) for fields in given))
        return [result.outcome.cached_tokens > 0 for result in results]

    ids, rig = count(), on_disk(kind, tmp_path)
    assert cached(rig, one, other, one) == [False, False, True]
    rig.engine.close()
    rig = on_disk(kind, tmp_path)
    assert cached(rig, one, None) == [True, False]
    rig = Rig(kind())
    assert [cached(rig, value) for value in (one, other, one)] == [[False], [False], [True]]


def test_the_text_before_an_image_is_shared():
    rig = Rig(Paged())
    for number, digest in enumerate([b"a", b"b"]):
        [result] = rig.run(chat(number, (1,), media=(span(200, 50, digest),)))
    assert result.outcome.cached_tokens == 200


def scoring(number, option, logprobs=1):
    return EngineRequest(number, SYSTEM + option, 1, GREEDY, logprobs=logprobs, score_prompt=True)


@every_kind
def test_options_that_are_scored_together_compute_their_context_once(kind):
    rig = Rig(kind())
    results = rig.run(*(scoring(number, (number, 1)) for number in range(4)))
    assert rig.backend.computed == 299 + 4 * 3
    assert results[3].prompt_logprobs == Rig(kind()).run(scoring(0, (3, 1)))[0].prompt_logprobs


@pytest.mark.parametrize(
    ("before", "cached"),
    [
        ([scoring(1, (0,))], 299),
        ([scoring(1, (0,), logprobs=3)], 299),
        ([scoring(1, (0,), logprobs=0)], 0),
        ([chat(1, (0,))], 0),
        ([scoring(1, (0,)), chat(2, (0, 1, 2))], 299),
    ],
    ids=["alike", "more alternatives", "fewer", "not scored", "since extended"],
)
def test_scoring_reuses_an_entry_that_has_its_logprobs(before, cached):
    rig = Rig(Paged())
    for request in before:
        rig.run(request)
    [result], [alone] = rig.run(scoring(0, (1, 1))), Rig(Paged()).run(scoring(0, (1, 1)))
    assert (result.outcome.cached_tokens, result.prompt_logprobs) == (cached, alone.prompt_logprobs)


@pytest.mark.parametrize(("kind", "restored"), [(Paged, 256), (Hybrid, 302), (Recurrent, 302)])
def test_prefixes_survive_a_restart_in_a_private_folder(kind, restored, tmp_path):
    first = serve_once(kind, tmp_path / "prefixes", chat(0, (0, 1, 2)))
    again = serve_once(kind, tmp_path / "prefixes", chat(0, (0, 1, 2)))
    assert (again.text, again.outcome.cached_tokens) == (first.text, restored)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o700, 0o600}


def test_other_weights_share_nothing(tmp_path):
    serve_once(Paged, tmp_path, chat(0, (1,)))
    assert (
        serve_once(Paged, tmp_path, chat(0, (1,)), fingerprint="other").outcome.cached_tokens == 0
    )


def test_a_longer_conversation_writes_only_what_is_new(tmp_path):
    serve_once(Paged, tmp_path, chat(0, (1,)))
    before = {path: path.stat().st_ino for path in tmp_path.rglob("*.state")}
    serve_once(Paged, tmp_path, chat(0, noise(100, seed=1)))
    after = {path: path.stat().st_ino for path in tmp_path.rglob("*.state")}
    assert (len(before), len(after)) == (4, 6)
    assert before.items() <= after.items()


def test_a_hybrid_saves_each_block_once(tmp_path):
    first = serve_once(Hybrid, tmp_path, chat(0, (1,)))
    history = (1, *(piece.token for piece in first.pieces))
    serve_once(Hybrid, tmp_path, chat(0, (*history, *noise(100, seed=1))))
    ranges = {path.name.rpartition("-")[0] for path in tmp_path.rglob("*.state")}
    blocks = {f"{start}-{start + 64}p" for start in range(0, 384, 64)}
    assert ranges == blocks | {"256-300", "256-305", "384-405", "384-410"}


def test_a_hybrids_blocks_are_of_no_use_without_a_checkpoint(tmp_path):
    request = chat(0, (1,))
    first = serve_once(Hybrid, tmp_path, request)
    for path in tmp_path.rglob("256-*"):
        path.unlink()
    runs = [serve_once(Hybrid, tmp_path, request) for _ in range(2)]
    assert [(run.text, run.outcome.cached_tokens) for run in runs] == [
        (first.text, 0),
        (first.text, 300),
    ]


def test_files_of_the_earlier_format_are_deleted(tmp_path):
    (tmp_path / "v1-0123").mkdir()
    (tmp_path / "v1-0123" / "64-4567.state").write_bytes(b"state")
    on_disk(Paged, tmp_path).engine.close()
    assert not list(tmp_path.iterdir())


def test_a_damaged_segment_is_recomputed_and_saved_again(tmp_path):
    request = chat(0, (1,))
    first = serve_once(Paged, tmp_path, request)
    [third] = tmp_path.rglob("128-192-*")
    third.write_bytes(third.read_bytes()[:-3])
    runs = [serve_once(Paged, tmp_path, request) for _ in range(2)]
    assert [(run.text, run.outcome.cached_tokens) for run in runs] == [
        (first.text, 128),
        (first.text, 256),
    ]


def test_the_cap_drops_the_oldest_prefix_from_its_end(tmp_path):
    cap = 11 * (64 + 16)
    requests = [EngineRequest(0, noise(260, seed), 1) for seed in range(3)]
    for request in requests:
        serve_once(Paged, tmp_path, request, cap=cap)
        assert sum(path.stat().st_size for path in tmp_path.rglob("*.state")) <= cap
    oldest, *newer = (
        serve_once(Paged, tmp_path, request).outcome.cached_tokens for request in requests
    )
    assert 0 < oldest < 256
    assert newer == [256, 256]


def test_a_full_disk_costs_nothing_but_a_warning(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(state_folder, "_checksum", full)
    assert serve_once(Paged, tmp_path, chat(0, (1,))).outcome.reason == "length"
    assert caplog.text.count("No space left") == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_two_engines_share_a_folder(tmp_path):
    one, other = on_disk(Paged, tmp_path), on_disk(Paged, tmp_path)
    one.run(chat(0, (1,)))
    one.engine.close()
    [result] = other.run(replace(chat(0, (2,)), max_tokens=1))
    other.engine.close()
    assert result.outcome.cached_tokens == 256
