"""Jobs on real servers that are killed, stopped or short of disk."""

import random
import signal

import openai
import psutil
import pytest
import sqlalchemy

from stoker.server.store.database import sqlite_engine
from stoker.server.store.postgres import postgres_engine, read_url
from tests.jobs.rig import POISON, Clerk, ended, ids, numbered, once, results, submit
from tests.operating.rig import metric
from tests.support.server import wait_until

LINES = range(1, 701)


def finished_lines(engine):
    """Those that the store no longer has to run."""
    with engine.connect() as connection:
        left = set(connection.scalars(sqlalchemy.text("SELECT number FROM lines")))
    engine.dispose()
    return set(LINES) - left


def kill(server):
    workers = server.workers
    server.stop(signal.SIGKILL)
    for worker in workers:
        wait_until(lambda each=worker: not each.is_running() or each.status() == "zombie")


def assert_whole(client, batch):
    output, errors = results(client, batch)
    assert (ids(output), errors) == ([*map(str, LINES)], [])
    assert ended(client, batch).usage.output_tokens == len(LINES)


def test_after_kills_each_line_appears_once_and_none_that_finished_is_run_again(clerk, tmp_path):
    folder, crashes, batch = tmp_path / "server", [], None
    for moment in sorted(random.Random(0).sample(range(100, 600), 3)):
        with clerk.serve(folder) as server:
            batch = batch or submit(server.openai, numbered(LINES))
            once(server.openai, batch, lambda now: now.request_counts.completed)
            wait_until(lambda at=moment: len(clerk.computed) >= at)
            kill(server)
        finished = finished_lines(sqlite_engine(folder / "data" / "responses.sqlite3"))
        crashes.append((finished, len(clerk.computed)))
    with clerk.serve(folder) as server:
        assert_whole(server.openai, batch)
    for finished, computed in crashes:
        assert finished
        assert finished.isdisjoint(clerk.computed[computed:])


def test_two_replicas_share_a_job_and_one_finishes_what_the_other_left(postgres, tmp_path):
    url, clerks = postgres(), [Clerk(tmp_path / name) for name in "ab"]
    with (
        clerks[0].serve(tmp_path / "a", STOKER_STORE_URL=url) as first,
        clerks[1].serve(tmp_path / "b", STOKER_STORE_URL=url, lease=600) as second,
    ):
        for clerk in clerks:
            clerk.hold.touch()
        batch = submit(first.openai, numbered(LINES))
        wait_until(lambda: metric(second, "job_lines_in_flight"))
        clerks[0].hold.unlink()
        once(second.openai, batch, lambda now: now.request_counts.completed > 100)
        kill(first)
        finished = finished_lines(postgres_engine(read_url(url)))
        clerks[1].hold.unlink()
        assert_whole(second.openai, batch)
    assert finished <= set(clerks[0].computed)
    assert finished.isdisjoint(clerks[1].computed)


def test_a_full_disk_pauses_a_job_and_loses_nothing(clerk, tmp_path):
    with clerk.serve(tmp_path / "server") as server:
        clerk.hold.touch()
        batch = submit(server.openai, numbered(LINES))
        wait_until(lambda: metric(server, "job_lines_in_flight"))
        size = (server.folder / "data" / "responses.sqlite3").stat().st_size
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_FSIZE, (size + 50_000, psutil.RLIM_INFINITY))
        clerk.hold.unlink()
        paused = once(server.openai, batch, lambda now: now.errors)
        assert (paused.status, paused.errors.data[0].code) == ("in_progress", "store_unavailable")
        assert paused.errors.data[0].message.endswith("The batch goes on once that is mended.")
        wait_until(lambda: metric(server, "job_lines_in_flight") == 0)
        assert len(clerk.computed) < len(LINES)
        assert server.ask("/v1/completions", prompt="Hi", max_tokens=1)
        process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))
        assert_whole(server.openai, batch)
        assert ended(server.openai, batch).errors is None
    assert sorted(clerk.computed) == [*LINES]


def test_a_line_that_crashes_the_worker_fails_alone(clerk, tmp_path):
    with clerk.serve(tmp_path / "server") as server:
        output, [error] = results(server.openai, submit(server.openai, numbered([1, POISON, 2, 3])))
    assert ids(output) == ["1", "2", "3"]
    assert (error["custom_id"], error["error"]["code"]) == (str(POISON), "worker_lost")
    # Twice alone, and before that once in company, or again for a line that had missed the crash.
    assert 3 <= clerk.computed.count(POISON) <= 6


def test_a_job_waits_for_a_server_that_can_run_its_model(clerk, tmp_path):
    data = {"STOKER_DATA_DIR": str(tmp_path / "data")}
    with clerk.serve(tmp_path / "first", **data) as server:
        clerk.hold.touch()
        batch = submit(server.openai, numbered([1, 2]))
        kill(server)
    clerk.hold.unlink()
    (clerk.folder / "broken").touch()
    other = Clerk(tmp_path, "other")
    (shelf := tmp_path / "shelf").mkdir()
    with other.serve(tmp_path / "second", "--models-dir", shelf, **data) as server:
        client = server.openai
        waiting = client.batches.retrieve(batch.id)
        assert waiting.errors.data[0].message == "The batch waits for a server that serves clerk."
        assert ids(results(client, submit(client, numbered([3])))[0]) == ["3"]
        folder = clerk.folder.rename(shelf / "clerk")
        once(client, batch, lambda now: now.errors and "weights are" in now.errors.data[0].message)
        (folder / "broken").unlink()
        assert ids(results(client, batch)[0]) == ["1", "2"]
    assert other.computed == [3]


def test_background_responses_are_cancelled_deleted_or_finished_after_a_crash(clerk, tmp_path):
    def status(response):
        return server.openai.responses.retrieve(response.id).status

    with clerk.serve(tmp_path / "server") as server:
        clerk.hold.touch()
        responses = server.openai.responses
        cancelled, deleted, kept = (
            responses.create(input="Hi", background=True, max_output_tokens=1) for _ in range(3)
        )
        wait_until(lambda: metric(server, "job_lines_in_flight") == 3)
        assert status(kept) == "in_progress"
        with pytest.raises(openai.BadRequestError, match="still running"):
            responses.create(input="More", previous_response_id=kept.id)
        assert responses.cancel(cancelled.id).status == "cancelled"
        responses.delete(deleted.id)
        wait_until(lambda: metric(server, "job_lines_in_flight") == 1)
        server.stop(signal.SIGKILL)
    clerk.hold.unlink()
    with clerk.serve(tmp_path / "server") as server:
        wait_until(lambda: status(kept) == "incomplete")
        assert status(cancelled) == "cancelled"
        assert server.http.get(f"/v1/responses/{deleted.id}").status_code == 404


def test_a_person_and_another_models_batch_do_not_wait_for_a_long_batch(clerk, tmp_path):
    other = Clerk(tmp_path, "other")
    with clerk.serve(tmp_path / "server", other.folder, "--max-queue=0") as server:
        server.ask("/v1/completions", model="other", prompt="Hi", max_tokens=1)
        long = submit(server.openai, numbered(range(1, 9000), model="clerk"))
        once(server.openai, long, lambda now: now.request_counts.completed)
        assert metric(server, "requests_running") == metric(server, "requests_waiting") == 0
        server.ask("/v1/completions", model="clerk", prompt="Hi", max_tokens=5)
        short = submit(server.openai, numbered([1], model="other"))
        assert ids(results(server.openai, short)[0]) == ["1"]
        assert server.openai.batches.retrieve(long.id).status == "in_progress"
