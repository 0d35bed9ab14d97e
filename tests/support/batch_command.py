"""`stoker batch` in a process of its own, which finds only servers that a test started."""

import json
import re
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.server import PATIENCE_SECONDS, STOKER, clean_environment

DOCS = Path(__file__).parents[2] / "docs"


@contextmanager
def silent_port():
    """Held, so that nothing else can answer there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def port_of(server):
    return server.url.rpartition(":")[2]


@contextmanager
def started(*arguments, cwd, port, **options):
    """`port` is where it looks for a running server."""
    folders = {f"STOKER_{name.upper()}_DIR": str(cwd / name) for name in ("cache", "data")}
    with subprocess.Popen(
        [*STOKER, "batch", *map(str, arguments)],
        cwd=cwd,
        env=clean_environment(STOKER_PORT=str(port), TERM="xterm", **folders),
        text=True,
        **{"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE} | options,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def ended(process):
    """Its exit status, and what it said."""
    said = process.communicate(timeout=PATIENCE_SECONDS)[1]
    assert "Traceback" not in said
    return process.returncode, said


def run_batch(*arguments, **options):
    with started(*arguments, **options) as process:
        return ended(process)


def completion(custom_id, max_tokens=1, **body):
    body = {"model": "tiny", "prompt": f"Line {custom_id}", "ignore_eos": True} | body
    body["max_tokens"] = max_tokens
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/completions", "body": body}


def write_lines(path, lines):
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def examples(page, folder):
    """Writes the files that a page of the manual shows into `folder`, and gives its commands."""
    text = (DOCS / page).read_text()
    for name, content in re.findall(r"`([\w.]+)`:\n\n```\w+\n(.*?)```", text, re.DOTALL):
        (folder / name).write_text(content)
    return [each.replace("\\\n", "") for each in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)]
