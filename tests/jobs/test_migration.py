"""Stores of schema version 1, as the server of commit 147a05c wrote them, and what it answered."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy

from stoker.server.store.database import sqlite_engine
from tests.jobs.rig import ids, line, results, submit
from tests.operating.rig import ALICE, bearer
from tests.support.server import Server
from tests.support.store import opened

FIXTURES = Path(__file__).parents[1] / "fixtures" / "store-v1"


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_released_store_opens_whole_and_then_takes_jobs(kind, tmp_path, tiny_folder, request):
    environment = {"STOKER_API_KEY": ALICE, "STOKER_RESPONSE_RETENTION_DAYS": "36500"}
    if kind == "sqlite":
        (tmp_path / "data").mkdir()
        shutil.copy(FIXTURES / "responses.sqlite3", tmp_path / "data")
    else:
        url = environment["STOKER_STORE_URL"] = request.getfixturevalue("postgres")()
        with psycopg.connect(url) as connection:
            connection.execute((FIXTURES / "postgres.sql").read_text("utf-8"))
    answers = json.loads((FIXTURES / "answers.json").read_bytes())[kind]
    with Server(tmp_path, tiny_folder, "--threads=1", **environment) as server:
        client = server.openai.with_options(api_key=ALICE)
        for path, answer in answers.items():
            assert server.http.get(path, headers=bearer(ALICE)).json() == answer
        last = [*answers.values()][-2]["id"]
        lines = [line("a", input="Go on", previous_response_id=last, max_output_tokens=1)]
        output, _ = results(client, submit(client, lines, "/v1/responses"))
        assert ids(output) == ["a"]
        assert len(client.responses.input_items.list(output[0]["response"]["body"]["id"]).data) == 5


def test_a_migration_that_is_cut_short_leaves_the_store_as_it_was(tmp_path):
    def contents():
        with closing(sqlite3.connect(path)) as connection:
            return list(connection.iterdump())

    path = Path(shutil.copy(FIXTURES / "responses.sqlite3", tmp_path))
    before, engine = contents(), sqlite_engine(path)

    @sqlalchemy.event.listens_for(engine, "before_cursor_execute")
    def interrupt(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO schema_version"):
            raise InterruptedError

    with pytest.raises(InterruptedError):
        opened(engine)
    engine.dispose()
    assert contents() == before
