"""A real PostgreSQL, on a free port of the loopback interface."""

import os
import pwd
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from stoker.bench.target import free_port

PASSWORD = "coal-and-steam"


@contextmanager
def running_postgres():
    """Yields the URL of a new server, less a database's name."""
    programs, port = _programs(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        prefix = _leave_root(folder) if os.geteuid() == 0 else []  # It refuses to be root.

        def run(program, *arguments):
            command = [*prefix, programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        run(
            "initdb", "-U", "stoker", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N"
        )
        run("pg_ctl", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {port} -k ''", "start")
        try:
            yield f"postgresql://stoker:{PASSWORD}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def new_database(server):
    """Returns its URL."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"


def _programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not found[0]:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("PostgreSQL is not installed: apt-get install postgresql")
    return Path(found[0]).parent


def _leave_root(folder):
    """Gives `folder` to nobody, and returns the words that run a command as that user.

    With its `user` argument, subprocess would fork rather than vfork. Linux refuses that to a
    process with a private mapping larger than the machine's memory, as adjacent KV pools can make.
    """
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
