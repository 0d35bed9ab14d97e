"""The store of responses, on real SQLite files."""

import asyncio
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.server.store import Store, Stored, StoreError
from stoker.server.store.database import sqlite_engine
from tests.support.store import DAY, delete, load, opened, save, sweep

FILE = "responses.sqlite3"


def stored(response_id, asked, answered, instructions=None):
    output = [{"text": text} for text in answered]
    response = {"id": response_id, "instructions": instructions, "tools": [], "output": output}
    return Stored(response, [{"text": text} for text in asked])


def run(folder, work, days=1):
    async def running():
        store = Store(folder, days)
        async with store.running():
            return await work(store)

    return asyncio.run(running())


@pytest.fixture
def database(tmp_path):
    with opened(sqlite_engine(tmp_path / FILE)) as database:
        yield database


TEXTS = st.lists(st.sampled_from(["a", "'; é\0"]), max_size=3)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from("AB"), TEXTS, TEXTS), max_size=6), st.data())
def test_responses_that_share_items_are_kept_and_deleted_independently(turns, data):
    engine = sqlalchemy.create_engine("sqlite://")
    with opened(engine) as database:
        kept = {(owner, str(at)): stored(str(at), *turn) for at, (owner, *turn) in enumerate(turns)}
        for (owner, _), each in kept.items():
            save(database, owner, each)
        for doomed in data.draw(st.permutations(list(kept))):
            for key, each in kept.items():
                assert load(database, *key, with_input=True) == each
                assert load(database, *key, with_input=False) == Stored(each.response, [])
            assert delete(database, *doomed)
            assert load(database, *doomed, with_input=False) is None
            del kept[doomed]
        with engine.connect() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM items").scalar() == 0


def test_storage_grows_with_the_conversation_and_not_with_its_square(database, tmp_path):
    texts = [f"{at:04}" * 2500 for at in range(60)]
    for end in range(1, len(texts), 2):
        save(database, "", stored(str(end), texts[:end], [texts[end]], instructions="x" * 50_000))
    assert (tmp_path / FILE).stat().st_size < 1.5 * sum(map(len, texts))


def test_one_owner_can_neither_read_nor_delete_anothers(database):
    save(database, "ours", stored("one", ["Hi"], ["Hello"]))
    assert load(database, "theirs", "one", with_input=True) is None
    assert not delete(database, "theirs", "one")
    assert load(database, "ours", "one", with_input=True)


def test_deleted_text_is_gone_from_the_disk(database, tmp_path):
    def on_disk():
        return b"".join(path.read_bytes() for path in tmp_path.iterdir()).count(b"secret")

    save(database, "", stored("one", ["secret"], ["secret"], "secret"))
    assert on_disk() == 3
    delete(database, "", "one")
    assert on_disk() == 0


def test_a_response_expires_but_a_later_one_keeps_its_history(database, tmp_path, monkeypatch):
    now = time.time()
    save(database, "", stored("old", ["Hi"], ["Hello"], instructions="secret"))
    monkeypatch.setattr(time, "time", lambda: now + DAY / 2)
    later = stored("later", ["Hi", "Hello", "Again"], ["Yes"])
    save(database, "", later)
    monkeypatch.setattr(time, "time", lambda: now + DAY * 1.25)
    assert load(database, "", "old", with_input=False) is None
    sweep(database)
    assert b"secret" not in (tmp_path / FILE).read_bytes()
    assert load(database, "", "later", with_input=True) == later


def test_an_idle_store_erases_what_expires(tmp_path):
    async def work(store):
        await store.write(lambda store: store.responses.save("", stored("one", ["secret"], [])))
        while b"secret" in (tmp_path / FILE).read_bytes():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return await store.read(lambda store: store.responses.load("", "one", with_input=False))

    assert run(tmp_path, work, days=1e-9) is None


def test_several_servers_can_start_on_one_file_and_write_at_once(tmp_path):
    def serve(name):
        with opened(sqlite_engine(tmp_path / FILE)) as database:
            for _ in range(3):
                save(database, "", stored(name, ["Hi"], ["Hello"]))
                assert load(database, "", name, with_input=True) == stored(name, ["Hi"], ["Hello"])
                assert delete(database, "", name)

    with ThreadPoolExecutor() as threads:
        list(threads.map(serve, "abcd"))


def test_the_folder_and_the_file_are_private(tmp_path):
    folder = tmp_path / "a?b #é"
    run(
        folder,
        lambda store: store.write(lambda store: store.responses.save("", stored("one", [], []))),
    )
    assert [path.name for path in folder.iterdir()] == [FILE]
    assert (folder.stat().st_mode | (folder / FILE).stat().st_mode) & 0o077 == 0


def test_until_something_is_stored_there_is_no_file_and_no_sqlalchemy(tmp_path):
    script = (
        "import asyncio, pathlib, sys, stoker.server.app as app;"
        "store = app.Store(pathlib.Path('data'), 1);"
        "print(asyncio.run(store.read(print)), 'sqlalchemy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"None False\n"
    assert not list(tmp_path.iterdir())


def test_a_newer_schema_is_refused_and_left_alone(tmp_path):
    run(tmp_path, Store.check)
    with closing(sqlite3.connect(tmp_path / FILE, isolation_level=None)) as connection:
        connection.execute("UPDATE schema_version SET version = 3")
    before = (tmp_path / FILE).read_bytes()
    with pytest.raises(StoreError, match="schema version 3"):
        run(tmp_path, Store.check)
    assert (tmp_path / FILE).read_bytes() == before


def test_a_damaged_file_is_explained_and_removing_it_needs_no_restart(tmp_path):
    async def work(store):
        with pytest.raises(StoreError, match=r"not a database.*--data-dir"):
            await store.check()
        (tmp_path / FILE).unlink()
        await store.check()

    (tmp_path / FILE).write_text("rubbish" * 100)
    run(tmp_path, work)
