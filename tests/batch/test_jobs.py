"""Jobs in this process and on a real server, where a fault can be put at an exact place."""

import errno
import itertools
import os
import signal
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace

import pytest

from stoker.cli.batch import runner
from stoker.cli.batch.api import BatchApi, NoRoomError, TooLargeError
from stoker.cli.batch.job import run_job
from stoker.cli.batch.order import Order
from stoker.cli.batch.progress import Counts, Progress
from stoker.cli.batch.records import Record
from stoker.cli.batch.task import Line
from stoker.cli.batch.work_folder import open_work_folder
from stoker.core.errors import SettingsError, StokerError
from tests.support.batch_command import completion, read_lines, write_lines
from tests.support.encoders import write_tiny_encoder
from tests.support.server import Server


class Killed(BaseException):
    """Nothing catches it, so nothing is tidied on the server."""


@pytest.fixture
def order(tiny, tmp_path):
    source = write_lines(tmp_path / "in.jsonl", [completion(name) for name in "abc"])
    return Order(source=source, output=tmp_path / "out.jsonl", url=tiny.url)


@pytest.fixture
def records(order):
    write_lines(order.source, [{"text": text} for text in ("one", "two")])
    return replace(order, prompt="Say {text}", max_tokens=1)


@pytest.fixture
def sent(monkeypatch):
    """How many lines each batch had that the server took."""
    counts, ask = [], BatchApi._ask

    def counting(self, method, path, **content):
        body = ask(self, method, path, **content)
        if (method, path) == ("POST", "/v1/batches"):
            counts.append(body["request_counts"]["total"])
        return body

    monkeypatch.setattr(BatchApi, "_ask", counting)
    return counts


@contextmanager
def killed_after(changes):
    """As the server's answer to that many requests, other than GETs, is on its way."""
    ask, count = BatchApi._ask, itertools.count(1)

    def dying(self, method, path, **content):
        body = ask(self, method, path, **content)
        if method != "GET" and next(count) == changes:
            raise Killed
        return body

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchApi, "_ask", dying)
        with pytest.raises(Killed):
            yield


def on_server(server):
    return {
        each["id"]
        for kind in ("files", "batches")
        for each in server.http.get(f"/v1/{kind}?limit=100").json()["data"]
    }


@pytest.fixture(autouse=True)
def leaves_nothing_on_the_server(tiny):
    before = on_server(tiny)
    yield
    assert on_server(tiny) <= before


@pytest.fixture(autouse=True)
def polls_often(monkeypatch):
    monkeypatch.setattr(runner, "_POLL_SECONDS", (0.01, 0.05))


def custom_ids(order):
    results = read_lines(order.output)
    assert not any(each["error"] for each in results)
    return "".join(each["custom_id"] for each in results)


def test_every_request_has_its_result_in_order(order, capsys):
    chat = {"model": "tiny", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    lines = [
        completion("a", colour="red"),
        {"custom_id": 2, "url": "/v1/chat/completions", "body": chat},
        completion("a"),
        completion("refused", temperature=-1),
        completion("elsewhere", model="other"),
        completion("nowhere") | {"url": "/v1/images"},
        "text",
        {
            "custom_id": "r",
            "url": "/v1/responses",
            "body": {"input": "Hi", "max_output_tokens": 16},
        },
    ]
    assert run_job(replace(order, source=write_lines(order.source, lines))).failed == 5
    results = read_lines(order.output)
    assert [(each["custom_id"], each["error"] and each["error"]["code"]) for each in results] == [
        ("a", None),
        (2, None),
        ("a", "duplicate_custom_id"),
        ("refused", "invalid_request"),
        ("elsewhere", "model_not_found"),
        ("nowhere", "invalid_url"),
        (None, "invalid_json"),
        ("r", None),
    ]
    assert [each["line"] for each in results] == [*range(1, 9)]
    assert results[3]["error"]["message"].startswith("Line 4: temperature")
    assert results[1]["response"]["body"]["object"] == "chat.completion"
    assert "had no effect: 'colour'" in capsys.readouterr().err
    assert {*order.output.parent.iterdir()} == {order.source, order.output}


@pytest.mark.parametrize("changes", range(1, 6))
def test_a_kill_after_any_request_loses_and_repeats_nothing(order, sent, changes):
    with killed_after(changes):
        run_job(order)
    assert not order.output.exists()
    run_job(order)
    assert custom_ids(order) == "abc"
    assert sent == [3]


@contextmanager
def interrupted_while_submitting(times):
    """The request for a batch is on its way, and takes effect even if nobody waits for it."""
    ask, unanswered = BatchApi._ask, []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shared fixture may have set one.

    def interrupted(self, method, path, **content):
        if (method, path) == ("POST", "/v1/batches"):
            unanswered.append(content)
            for _ in range(times):
                # As Python would for a real signal, which could end the whole test process.
                signal.getsignal(signal.SIGINT)(signal.SIGINT, None)
            unanswered.clear()
        return ask(self, method, path, **content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchApi, "_ask", interrupted)
        with pytest.raises(KeyboardInterrupt):
            yield unanswered


def test_ctrl_c_waits_for_a_batch_that_is_being_made_and_stops_it(order, tiny):
    before = on_server(tiny)
    with interrupted_while_submitting(1) as unanswered:
        run_job(order)
    assert not unanswered
    assert on_server(tiny) <= before
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_second_ctrl_c_leaves_that_batch_to_the_next_run(order, sent, tiny):
    with interrupted_while_submitting(2) as unanswered:
        run_job(order)
    tiny.ask("/v1/batches", **unanswered[0]["json"])
    run_job(order)
    assert (custom_ids(order), sent) == ("abc", [])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("--prompt", lambda order: replace(order, prompt="Shout {text}")),
        ("--schema", lambda order: replace(order, schema='{"type": "boolean"}')),
        ("the input", lambda order: write_lines(order.source, [{"text": "new"}] * 2) and order),
    ],
)
def test_old_and_new_results_are_never_mixed(records, sent, name, change):
    with killed_after(2):
        run_job(records)
    changed = change(records)
    with pytest.raises(StokerError, match=f"{name} has changed.*--overwrite"):
        run_job(changed)
    run_job(replace(changed, overwrite=True))
    assert sent == [2, 2]
    texts = [[each["text"] for each in read_lines(at)] for at in (records.source, records.output)]
    assert texts[0] == texts[1]


def test_another_version_of_the_model_is_a_change(records, sent, monkeypatch):
    with killed_after(2):
        run_job(records)
    model = BatchApi.model
    with monkeypatch.context() as patch:
        patch.setattr(BatchApi, "model", lambda *both: model(*both) | {"created": 1})
        with pytest.raises(StokerError, match=r"the model has changed .* with tiny"):
            run_job(records)
    run_job(replace(records, overwrite=True))  # With no change, that throws nothing away.
    assert sent == [2]


@pytest.mark.parametrize("error", [TooLargeError, NoRoomError])
def test_a_batch_that_is_refused_for_its_size_is_split(order, sent, monkeypatch, error):
    submit = BatchApi.submit

    def cramped(self, tag, endpoint, requests):
        if len(requests.readlines()) > 1:
            raise error("No.")
        return submit(self, tag, endpoint, requests)

    monkeypatch.setattr(BatchApi, "submit", cramped)
    run_job(order)
    assert (custom_ids(order), sent) == ("abc", [1, 1, 1])


def test_a_full_disk_loses_nothing(order, sent, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(StokerError, match="is full"):
            run_job(order)
    assert not order.output.exists()
    run_job(order)
    assert (custom_ids(order), sent) == ("abc", [3])


def test_results_stay_on_the_server_while_the_ledger_has_no_room(order, sent, monkeypatch):
    write_lines(order.source, [completion(name, echo=True, prompt="x " * 999) for name in "abc"])
    collect = runner.Runner._collect

    def cramped(self, batch):
        self._ledger._database.execute("PRAGMA max_page_count = 1")
        collect(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(runner.Runner, "_collect", cramped)
        with pytest.raises(StokerError, match="is full"):
            run_job(order)
    run_job(order)
    assert (custom_ids(order), sent) == ("abc", [3])


def test_nothing_is_overwritten_unasked(order):
    order.output.write_text("precious")
    with pytest.raises(StokerError, match="--overwrite"):
        run_job(order)
    with pytest.raises(StokerError, match="is the input"):
        run_job(replace(order, output=order.source, overwrite=True))
    assert order.output.read_text() == "precious"
    run_job(replace(order, overwrite=True))
    assert custom_ids(order) == "abc"


def test_one_run_at_a_time_has_an_output(order):
    with open_work_folder(order.output) as folder:
        with pytest.raises(StokerError, match="Another `stoker batch`"):
            run_job(order)
        assert (folder.path / "job.sqlite3").exists()


def test_an_interrupted_pass_over_the_lines_may_outlive_the_ledger(order):
    """Ctrl-C's traceback keeps it until the command exits."""
    with open_work_folder(order.output) as folder:
        folder.ledger.begin({}, [Line(Record(number, {})) for number in (1, 2)])
        lines = folder.ledger.unfinished()
        next(lines)
    lines.close()


def test_a_named_server_has_to_have_the_model(order):
    with pytest.raises(StokerError, match=r"does not serve other.*\(tiny\)"):
        run_job(replace(order, model="other"))
    assert [*order.output.parent.iterdir()] == [order.source]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"schema": '{"properties": {"a": {"type": "str"}}}'}, "Invalid type 'str'"),
        ({"system": "word " * 3000}, "context"),
    ],
    ids=["schema", "instructions"],
)
def test_what_would_fail_every_record_is_one_error(records, sent, flags, cause):
    with pytest.raises(SettingsError, match=f"Every record would fail.*{cause}"):
        run_job(replace(records, **flags))
    assert not sent
    assert [*records.output.parent.iterdir()] == [records.source]


def test_an_embedding_model_is_one_error(records, tmp_path):
    folder = write_tiny_encoder(tmp_path / "encoder")
    with (
        Server(tmp_path / "server", folder) as server,
        pytest.raises(SettingsError, match=r"Every record would fail.*embed"),
    ):
        run_job(replace(records, url=server.url, model="encoder"))


def test_a_record_that_is_too_long_fails_alone(records):
    write_lines(records.source, [{"text": "word " * 3000}, {"text": "short"}])
    assert run_job(replace(records, schema='{"type": "boolean"}', max_tokens=9)).failed == 1


def test_a_busy_server_still_takes_the_job(records, sent, monkeypatch):
    def busy(*_):
        raise StokerError("The queue is full.")

    monkeypatch.setattr(BatchApi, "try_out", busy)
    run_job(records)
    assert sent == [2]


def test_what_will_have_no_effect_is_said_before_the_work(records, capsys):
    run_job(replace(records, schema='{"type": "array", "uniqueItems": true}'))
    assert "no effect: 'response_format.uniqueItems'" in capsys.readouterr().err.splitlines()[0]


def test_memory_does_not_grow_with_the_lines(order, monkeypatch):
    """Each of these is refused, which is quick, and still goes to the server and back."""
    monkeypatch.setattr(runner, "_MOST_LINES", 10)
    peaks = []
    for count in (1, 10, 40):
        lines = (completion(f"{at}", temperature=-1, prompt="x" * 100_000) for at in range(count))
        write_lines(order.source, lines)
        tracemalloc.start()
        try:
            assert run_job(replace(order, overwrite=True)).lines == count
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] - peaks[1] < 30 * 100_000 / 2


def test_progress_has_speed_time_left_and_the_reason_for_a_pause(capsys, monkeypatch):
    now, progress = [0], Progress()
    monkeypatch.setattr("stoker.cli.batch.progress.monotonic", lambda: now[0])
    with progress.showing(1100):
        for completed, pause in [(0, ""), (40, ""), (40, "The disk is full."), (40, "")]:
            counts = {"completed": completed, "failed": 0}
            batch = {"id": "b", "request_counts": counts, "usage": {"output_tokens": 9 * completed}}
            progress.update(Counts(100, 2), batch, pause)
            now[0] += 20
    assert capsys.readouterr().err.splitlines() == [
        "100 of 1,100 lines, 2 failed",
        "140 of 1,100 lines, 2 failed, 2.0 lines/s, 18 tokens/s, 0:08:00 left",
        "Paused. The disk is full.",
        "140 of 1,100 lines, 2 failed, paused",
        "Going on.",
        "140 of 1,100 lines, 2 failed",
    ]
