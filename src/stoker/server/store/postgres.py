"""PostgreSQL, where the replicas of a fleet share one store."""

import importlib.util
import re

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError

from stoker.core.errors import SettingsError
from stoker.core.extras import install_command
from stoker.server.store.database import only_reads

_LOCK = int.from_bytes(b"stoker")
_SNAPSHOT = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
_CONNECTION_DEFAULTS = {
    "application_name": "stoker",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "tcp_user_timeout": "30000",
}
_FORM = "postgresql://USER:PASSWORD@HOST/DATABASE"


def read_url(text: str) -> sql.URL:
    """No message quotes the text, as it may hold a password."""
    if re.search(r"[@?].*@", text):
        # The rest of the password would be taken for a host, and be sent to a name server.
        raise SettingsError("--store-url: in a password, write @ as %40 and ? as %3F.")
    try:
        url = sql.make_url(text.strip())
    except (ArgumentError, ValueError):
        raise SettingsError(f"--store-url: write it as {_FORM}.") from None
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise SettingsError(f"--store-url: write it as {_FORM}. For SQLite, use --data-dir.")
    if not importlib.util.find_spec("psycopg"):
        raise SettingsError(f"--store-url needs a driver: {install_command('postgres')}")
    return url.set(drivername="postgresql+psycopg")


def postgres_engine(url: sql.URL) -> sql.Engine:
    engine = sql.create_engine(
        url.set(query=_CONNECTION_DEFAULTS | dict(url.query)),
        hide_parameters=True,
        pool_pre_ping=True,
    )

    @sql.event.listens_for(engine, "begin")
    def begin(connection: sql.Connection) -> None:
        # Responses share items, so one replica could insert or release what another is about to.
        # The time-out frees the lock if the replica that holds it freezes.
        start = _SNAPSHOT if only_reads(connection) else f"SELECT pg_advisory_xact_lock({_LOCK})"
        connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = '30s';{start}")

    return engine
