import uuid

import psycopg
import pytest

from tests.gateway.rig import Fleet, running_postgres


@pytest.fixture(scope="session")
def new_database():
    with running_postgres() as server:

        def create():
            name = f"test_{uuid.uuid4().hex}"
            with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"{server}/{name}"

        yield create


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, new_database):
    with Fleet(tmp_path_factory.mktemp("fleet"), new_database()).running() as fleet:
        yield fleet
