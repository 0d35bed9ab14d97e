"""The store of responses, on a real PostgreSQL."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.bench.target import free_port
from stoker.core.errors import SettingsError
from stoker.server.store import Store, Stored, StoreError
from stoker.server.store.postgres import postgres_engine, read_url
from tests.support.postgres import PASSWORD
from tests.support.store import DAY, delete, load, opened, save, sweep

TEXTS = st.lists(st.sampled_from(["a", "'; %s é\0"]), max_size=3)


def stored(response_id, asked, answered):
    output = [{"text": text} for text in answered]
    response = {"id": response_id, "instructions": None, "tools": [], "output": output}
    return Stored(response, [{"text": text} for text in asked])


def first_value(url, statement):
    with psycopg.connect(url) as connection:
        return connection.execute(statement).fetchone()[0]


def run(folder, url, work):
    async def running():
        store = Store(folder, 1, url)
        async with store.running():
            return await work(store)

    return asyncio.run(running())


@pytest.fixture
def url(postgres):
    return postgres()


@settings(max_examples=10)
@given(st.lists(st.tuples(st.sampled_from("AB"), TEXTS, TEXTS), max_size=5), st.data())
def test_responses_that_share_items_are_kept_and_deleted_independently(url, turns, data):
    with opened(postgres_engine(read_url(url))) as database:
        kept = {(owner, str(at)): stored(str(at), *turn) for at, (owner, *turn) in enumerate(turns)}
        for (owner, _), each in kept.items():
            save(database, owner, each)
        for doomed in data.draw(st.permutations(list(kept))):
            assert {key: load(database, *key, with_input=True) for key in kept} == kept
            assert not delete(database, "a stranger", doomed[1])
            assert delete(database, *doomed)
            del kept[doomed]
    assert first_value(url, "SELECT count(*) FROM items") == 0


def test_replicas_can_start_on_an_empty_database_and_share_items_at_once(url):
    def serve(name):
        with opened(postgres_engine(read_url(url))) as database:
            for _ in range(10):
                save(database, "", stored(name, ["Hi"], ["Hello"]))
                assert load(database, "", name, with_input=True) == stored(name, ["Hi"], ["Hello"])
                assert delete(database, "", name)

    with ThreadPoolExecutor() as threads:
        list(threads.map(serve, "abcd"))
    assert first_value(url, "SELECT count(*) FROM items") == 0


def test_expired_responses_are_erased_and_an_impossible_id_is_not_found(url, monkeypatch):
    later = time.time() + 2 * DAY
    with opened(postgres_engine(read_url(url))) as database:
        save(database, "", stored("one", ["Hi"], ["Hello"]))
        assert load(database, "", "one\0", with_input=False) is None
        monkeypatch.setattr(time, "time", lambda: later)
        sweep(database)
    assert first_value(url, "SELECT count(*) FROM items") == 0


def test_a_lost_connection_is_replaced_and_no_file_is_made(url, tmp_path):
    async def work(store):
        await store.write(lambda store: store.responses.save("", stored("one", ["Hi"], ["Hello"])))
        assert first_value(
            url,
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
            "WHERE application_name = 'stoker' AND datname = current_database()",
        )
        return await store.read(lambda store: store.responses.load("", "one", with_input=True))

    assert run(tmp_path, url, work) == stored("one", ["Hi"], ["Hello"])
    assert not list(tmp_path.iterdir())


def test_reads_pass_a_write_that_waits_for_another_replica(url, tmp_path):
    async def work(store):
        await store.write(lambda store: store.responses.save("", stored("one", ["Hi"], ["Hello"])))
        with opened(postgres_engine(read_url(url))) as other, other.transaction():
            waiting = asyncio.create_task(
                store.write(lambda store: store.responses.save("", stored("two", ["Hi"], [])))
            )
            await asyncio.sleep(0)
            await store.check()
            assert await store.read(
                lambda store: store.responses.load("", "one", with_input=True)
            ) == stored("one", ["Hi"], ["Hello"])
            assert not waiting.done()
        await waiting

    run(tmp_path, url, work)


def test_a_database_that_refuses_is_explained_without_the_password(url, tmp_path, caplog):
    for wrong, reason in (
        (url.replace(PASSWORD, f"not-{PASSWORD}"), "authentication failed"),
        (f"{url}_missing", "does not exist"),
        (f"postgres://stoker:{PASSWORD}@127.0.0.1:{free_port()}/x", "refused"),
    ):
        with pytest.raises(StoreError, match=f"{reason}.*--store-url") as failure:
            run(tmp_path, wrong, Store.check)
        assert reason in caplog.text
        assert PASSWORD not in caplog.text + str(failure.value)


@pytest.mark.parametrize(
    "text",
    [
        "secret",
        "mysql://me:secret@127.0.0.1/x",
        "postgresql://me:top@secret@127.0.0.1/x",
        "postgresql://127.0.0.1:1/x?password=top@secret",
        "postgresql://me:secret/x",
    ],
)
def test_a_bad_url_is_refused_and_not_quoted(text):
    with pytest.raises(SettingsError, match="--store-url") as failure:
        read_url(text)
    assert "secret" not in str(failure.value)
