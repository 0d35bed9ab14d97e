"""What `stoker gateway` takes, and what it refuses before it starts."""

import socket

import pytest
from typer.testing import CliRunner

from stoker.cli import app
from stoker.core.errors import SettingsError
from stoker.gateway.addresses import replica_url


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("http://127.0.0.1:8000/v1/", "http://127.0.0.1:8000"),
        (" LocalHost:8001", "http://localhost:8001"),
        ("https://[::1]/Stoker/api/v1", "https://[::1]/Stoker"),
    ],
)
def test_a_url_is_taken_as_people_write_it(written, meant):
    assert replica_url(written) == meant


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("", "Name the replicas"),
        ("owner/model", "not a replica's URL"),
        ("127.0.0.1:99999", "not a replica's URL"),
        ("http://me:secret@127.0.0.1:1", "Use --api-key"),
        ("--replicas-file missing.txt", "missing.txt cannot be read"),
        ("127.0.0.1:1 --port {taken}", "is in use"),
    ],
)
def test_a_mistake_is_explained(arguments, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = arguments.format(taken=taken.getsockname()[1]).split()
        with pytest.raises(SettingsError, match=advice):
            CliRunner().invoke(app, ["gateway", "--port", "0", *words], catch_exceptions=False)
