"""Jobs in the store, on SQLite and on PostgreSQL."""

import os
import shutil
import time

import pytest
import sqlalchemy
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.server.jobs.quota import OverQuotaError, check_room_for_job
from stoker.server.store.database import Transaction, sqlite_engine
from stoker.server.store.postgres import postgres_engine, read_url
from stoker.server.store.records import AbandonedError, NewJob, NewLine, Result, StoreError
from tests.support.store import DAY, opened, sweep

LEASE = 10


@pytest.fixture(params=["sqlite", "postgres"])
def engine(request, tmp_path):
    if request.param == "sqlite":
        return sqlite_engine(tmp_path / "store")
    return postgres_engine(read_url(request.getfixturevalue("postgres")()))


@pytest.fixture
def database(engine):
    with opened(engine) as database:
        yield database


@pytest.fixture
def wait(monkeypatch):
    """Stops the clock, and moves it by so many seconds."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def add_job(database, job_id, count, owner="", kind="batch", models="m", size=1, start=True):
    lines = [
        NewLine(at, f"\0{at}", models[at % len(models)], bytes([at % 2]), b"x" * size)
        for at in range(1, count + 1)
    ]
    with database.transaction() as store:
        store.jobs.begin(NewJob(job_id, owner, kind, "", DAY, 2 * DAY, count * size, {}))
        store.jobs.add(job_id, lines)
        if start:
            store.jobs.start(job_id)


def take(database, holder, count, models="m", most_bytes=10**6):
    with database.transaction() as store:
        return [line.key for line in store.leases.take(holder, [*models], count, most_bytes, LEASE)]


def finish(database, keys):
    results = [Result(key, key.number % 3 == 0, b"%d\n" % key.number) for key in keys]
    with database.transaction() as store:
        return store.jobs.finish(results)


def rows(engine, tables=("files", "chunks", "jobs", "lines", "leases")):
    with engine.connect() as connection:
        return sum(connection.scalar(sqlalchemy.text(f"SELECT count(*) FROM {t}")) for t in tables)


STEPS = st.tuples(st.sampled_from(["take", "finish", "renew", "drop", "lapse"]), st.booleans())


@settings(max_examples=12)
@given(st.lists(STEPS, min_size=8, max_size=20), st.uuids())
def test_whatever_runners_do_each_line_has_one_result_and_one_holder(database, wait, steps, name):
    add_job(database, name.hex, 9)
    believed, leased, done = {False: set(), True: set()}, {}, set()
    for step, runner in [*steps, ("lapse", True), *[("take", True), ("finish", True)] * 5]:
        if step == "take":
            taken = take(database, str(runner), 2)
            assert len(taken) == min(2, 9 - len(done | leased.keys()))
            assert (done | leased.keys()).isdisjoint(taken)
            believed[runner] |= {*taken}
            leased |= dict.fromkeys(taken, runner)
        elif step == "finish":
            finish(database, believed[runner])  # Perhaps again, or after its lease has lapsed.
            done |= believed[runner]
        elif step == "lapse":
            wait(LEASE + 1)
            take(database, "nobody", 0)
            leased.clear()
        else:
            keeping = believed[runner] if step == "renew" else set()
            with database.transaction() as store:
                kept = store.leases.renew(str(runner), keeping, LEASE)
            leased = {key: by for key, by in leased.items() if by != runner or key in keeping}
            assert kept == {key for key, by in leased.items() if by == runner} - done
    with database.transaction() as store:
        batch = store.jobs.find("", name.hex)
        assert (batch.status, batch.completed, batch.failed) == ("completed", 6, 3)
        assert store.files.read(batch.output_file_id, 0)[0].split() == b"1 2 4 5 7 8".split()
        assert store.files.read(batch.error_file_id, 0)[0].split() == b"3 6 9".split()
        store.jobs.discard("", name.hex)


def test_a_renewed_lease_outlasts_its_first_term(database, wait):
    add_job(database, "job", 1)
    keys = take(database, "a", 1)
    wait(LEASE - 1)
    with database.transaction() as store:
        store.leases.renew("a", keys, LEASE)
    wait(LEASE - 1)
    assert not take(database, "b", 1)
    wait(2)
    assert take(database, "b", 1) == keys


def test_lines_are_taken_by_rank_for_one_model_within_a_size(database):
    add_job(database, "job", 12, models="mmn", size=100)
    assert [key.number for key in take(database, "a", 9, "mn", most_bytes=550)] == [4, 6, 10, 12, 1]
    assert len(take(database, "a", 9, "m", most_bytes=1)) == 1
    assert [key.number for key in take(database, "a", 9, "n")] == [2, 8, 5, 11]
    assert not take(database, "a", 9, "other")


def test_background_responses_go_first_and_then_owners_and_their_batches_take_turns(database, wait):
    for job_id in ("a1", "a2", "b1"):
        add_job(database, job_id, 9, owner=job_id[0])
        wait(1)
    add_job(database, "response", 1, owner="c", kind="response")
    turns = [(take(database, "runner", 1)[0].job_id, wait(0.1))[0] for _ in range(7)]
    assert turns == ["response", "a1", "b1", "a2", "b1", "a1", "b1"]


def test_a_job_that_a_dead_server_left_half_read_is_never_run_and_is_swept(database, engine, wait):
    add_job(database, "job", 3, start=False)
    with database.transaction() as store:
        assert not store.leases.has_work(["m"])
        assert store.jobs.page("", after="", limit=9) == []
    wait(2 * 3600)
    with pytest.raises(AbandonedError), database.transaction() as store:
        store.jobs.start("job")
    sweep(database)
    assert rows(engine) == 0


def test_results_are_kept_from_the_end_of_their_job_and_then_erased(database, engine, wait):
    add_job(database, "job", 3)
    wait(DAY / 2)
    assert finish(database, take(database, "a", 3)) == ["job"]
    wait(1.9 * DAY)
    sweep(database)
    with database.transaction() as store:
        assert store.files.find("", store.jobs.find("", "job").output_file_id).size == 4
        assert store.files.find("", "\0") is store.jobs.find("", "\0") is None
    wait(0.2 * DAY)
    with database.transaction() as store:
        assert store.jobs.find("", "job") is None
    sweep(database)
    assert rows(engine) == 0


def test_an_unfinished_job_counts_against_its_owners_quota(database, monkeypatch):
    def check(owner, size):
        with database.transaction() as store:
            check_room_for_job(store.jobs.holdings(owner), size, 1000, is_batch=True)

    add_job(database, "job", 6, owner="a", size=100)
    check("a", 400)
    check("b", 1000)
    with pytest.raises(OverQuotaError, match=r"600 B of its 1\.0 KB"):
        check("a", 401)
    monkeypatch.setattr("stoker.server.jobs.quota.MOST_UNFINISHED_JOBS", 1)
    with pytest.raises(OverQuotaError, match="unfinished"):
        check("a", 0)
    finish(database, take(database, "runner", 6))
    check("a", 900)


def test_a_round_on_postgres_reads_few_of_a_new_jobs_lines(postgres):
    engine = postgres_engine(read_url(postgres()))
    read = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ 'lines'"
    with opened(engine) as database:
        for job_id in ("first", "second"):
            add_job(database, job_id, 2000, size=1000)
            take(database, "a", 16)
            with engine.begin() as connection:
                before = connection.scalar(sqlalchemy.text(read))
                store = Transaction(connection, DAY)
                assert store.leases.has_work(["m", "n"])
                taken = store.leases.take("a", ["m", "n"], 16, 10**6, LEASE)
                store.jobs.finish(Result(line.key, False, b"x") for line in taken)
                assert connection.scalar(sqlalchemy.text(read)) - before < 1000


def test_a_job_outlasts_a_long_time_without_a_server_and_then_ends(database, wait):
    add_job(database, "job", 2)
    finish(database, take(database, "a", 1))
    wait(100 * DAY)
    sweep(database)
    with database.transaction() as store:
        left, _ = store.leases.leftovers()
        store.jobs.finish([Result(line.key, True, b"late") for line in left])
        batch = store.jobs.find("", "job")
        assert (batch.status, batch.completed, batch.failed) == ("expired", 1, 1)
        assert store.files.read(batch.output_file_id, 0)[0] == b"2\n"


def add_file(database, file_id, mebibytes):
    with database.transaction() as store:
        store.files.begin("", file_id, "name", "batch", DAY)
        store.files.add(file_id, {at: os.urandom(2**20) for at in range(mebibytes)})
        store.files.finish(file_id, DAY)


def test_files_and_lines_are_erased_a_little_at_a_time(database, engine):
    add_file(database, "file", 3)
    add_job(database, "abandoned", 3, size=2**20, start=False)
    add_job(database, "cancelled", 3, size=2**20)
    with database.transaction() as store:
        store.jobs.cancel("", "cancelled")
        assert len(store.leases.leftovers()[0]) == 1
        store.jobs.abandon("abandoned")
        store.files.delete("", "file")
    counts, is_more = [], True
    while is_more:
        counts.append(rows(engine, ["chunks", "lines"]))
        with database.transaction() as store:
            is_more = store.sweep()
    assert list(dict.fromkeys(counts)) == [9, 8, 7, 6, 5, 4, 3]


def test_sqlite_leaves_room_on_its_disk_to_erase_a_file(tmp_path, monkeypatch):
    path, disk = tmp_path / "store", shutil.disk_usage(tmp_path)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: disk._replace(free=11 * 2**20 - path.stat().st_size)
    )
    with opened(sqlite_engine(path)) as database:
        add_file(database, "first", 2)
        with pytest.raises(StoreError, match="Free some space"):
            add_file(database, "second", 2)
        with database.transaction() as store:
            store.files.delete("", "first")
        sweep(database)
        add_file(database, "second", 2)


@pytest.mark.parametrize("kind", ["response", "batch"])
def test_many_small_jobs_of_one_owner_do_not_hold_up_another(database, wait, kind):
    add_job(database, "large", 9, owner="b")
    finish(database, take(database, "runner", 1))
    for at in range(6):
        wait(1)
        add_job(database, f"small {at}", 1, owner="a", kind=kind)
    turns = [take(database, "runner", 1)[0].job_id for _ in range(4)]
    assert turns == ["small 0", "large", "small 1", "large"]


def test_a_batch_is_expired_even_if_its_last_result_is_one_that_was_under_way(database, wait):
    add_job(database, "job", 2, size=2**20)
    under_way = take(database, "a", 1)
    wait(DAY + 1)
    with database.transaction() as store:
        store.jobs.finish(Result(line.key, True, b"late") for line in store.leases.leftovers()[0])
    assert finish(database, under_way) == ["job"]
    with database.transaction() as store:
        assert store.jobs.find("", "job").status == "expired"
