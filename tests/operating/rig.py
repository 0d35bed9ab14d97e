"""What the tests of a running server share."""

import json
import os
import socket
import sys
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.support.models import SMOL_VOCABULARY, copy_smol_tokenizer
from tests.support.plugins import write_distribution
from tests.support.server import Server

ALICE, BOB = "alice-secret-key", "bob-secret-key"
COMPLETE = "/v1/completions"
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"prompt": "Once", "max_tokens": -1, "ignore_eos": True, "n": 128}
"""It fills the batch for minutes, and leaves as many choices waiting."""

TOIL, HANG, CRASH, HELD = ([7, 7, 7, token] for token in (11, 12, 13, 14))
PLUGIN = f"""
import os, time
import numpy as np
from stoker.plugin import Stateless

def load(folder, device):
    while (folder / "hold").exists():
        time.sleep(0.02)
    if (folder / "broken").exists():
        raise ValueError("The weights are gone.")

    def forward(tokens, rows):
        began = time.monotonic()
        while tokens == {TOIL} and time.monotonic() < began + 3:
            pass
        while tokens == {HANG} or (tokens == {HELD} and (folder / "hold").exists()):
            time.sleep(0.2)
        if tokens == {CRASH}:
            os._exit(3)
        return np.tile(np.arange({SMOL_VOCABULARY}, dtype=np.float32), (rows, 1))

    return Stateless(forward, context=64)
"""


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def patched(module, **constants):
    """The `stoker` command, with limits that a test can reach quickly."""
    script = f"import stoker.cli, {module} as m; vars(m).update({constants}); stoker.cli.main()"
    return sys.executable, "-c", script


def write_puppets(folder, *names):
    """Models that toil, hang or crash on cue. They wait while their folder has a file `hold`."""
    write_distribution(folder / "site", "puppet", {"puppet": "puppet:load"})
    (folder / "site" / "puppet.py").write_text(PLUGIN)
    for name in names:
        (folder / name).mkdir()
        (folder / name / "config.json").write_text('{"stoker_plugin": "puppet", "eos_token_id": 2}')
        copy_smol_tokenizer(folder / name)


def serve_puppets(folder, *arguments, **more):
    path = os.pathsep.join([str(folder / "site"), *sys.path])
    return Server(folder, *arguments, "--threads", 1, PYTHONPATH=path, **more)


@contextmanager
def unread_request(server, path, body, key="none"):
    """Sends a request and reads nothing. Leaving hangs up."""
    text = json.dumps(body)
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {key}\r\nconnection: close\r\n"
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        client.connect(("127.0.0.1", server.http.base_url.port))
        client.sendall(f"{head}content-length: {len(text)}\r\n\r\n{text}".encode())
        yield client


def metric(server, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"stoker_{name}" and labels.items() <= sample.labels.items()
    )
