"""`stoker pull`, `stoker list` and `stoker rm`, as they are typed."""

import os
import pty
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stoker.cli import app
from stoker.cli.pull import download
from stoker.cli.settings import Settings
from stoker.core.errors import ModelError
from tests.support.server import STOKER, wait_until

pytestmark = pytest.mark.usefixtures("machine")


@pytest.fixture(autouse=True)
def weights(registry, gguf_file):
    """Two models share them."""
    data = gguf_file.read_bytes().ljust(3_000_000, b"\0")
    for name in "ab":
        registry.publish(f"{name}:latest", model=data, system=name.encode())
    return data


def stoker(*arguments):
    return CliRunner().invoke(app, arguments)


def on_a_terminal(*arguments, typed=""):
    """Returns the exit status and all that was shown."""
    ours, theirs = pty.openpty()
    os.write(ours, typed.encode())
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen([*STOKER, *arguments], env=environment, **streams) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # That is how Linux says that the other end has closed.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    return process.returncode, shown.decode()


def test_pull_goes_on_after_a_failure_and_list_tells_the_stores_apart():
    stoker("pull", "b", "--data-dir", "made")
    shutil.move("made/models", "ollama")
    pulled = stoker("pull", "gone", "a", "--data-dir", "other")
    assert (pulled.exit_code, "stoker: Cannot download gone" in pulled.stderr) == (1, True)
    [line] = pulled.stdout.splitlines()
    assert line.startswith(f"a (gguf, 3.0 MB) is in {Path('other/models/blobs').absolute()}")
    rows = map(str.split, stoker("list", "--data-dir", "other").stdout.splitlines()[1:])
    assert {row[0]: row[-1] for row in rows} == {
        "ollama:a:latest": "Stoker",
        "ollama:b:latest": "Ollama",
    }


def test_pull_takes_a_path_and_a_model_that_only_ollama_has(registry, gguf_file, caplog):
    stoker("pull", "a", "--data-dir", "made")
    shutil.move("made/models", "ollama")
    registry.manifests.clear()
    pulled = stoker("pull", str(gguf_file), "ollama:a")
    assert [line.split()[0] for line in pulled.stdout.splitlines()] == ["small", "ollama:a"]
    assert (pulled.exit_code, "stays as it is" in caplog.text) == (0, True)


def test_ctrl_c_keeps_what_has_come(registry, weights):
    registry.cdn.gate = threading.Event()
    with subprocess.Popen([*STOKER, "pull", "a", "b"], stderr=subprocess.PIPE, text=True) as first:
        try:
            wait_until(
                lambda: [p for p in Path().rglob("*.incomplete") if p.stat().st_size > 10**6]
            )
        finally:
            first.send_signal(signal.SIGINT)
        said = first.communicate()[1]
    assert (first.returncode, said.splitlines()[-1]) == (
        130,
        "stoker: Stopped. `stoker pull a b` goes on from here.",
    )
    assert "download of ollama:a:latest is unfinished" in stoker("list").stdout
    registry.cdn.gate.set()
    amounts = [line.partition(": ")[2] for line in stoker("pull", "a").stderr.splitlines()]
    assert (amounts[0][:2], amounts[-1]) == ("1.", "3.0 MB of 3.0 MB")
    assert registry.cdn.starts(weights)[1] > 10**6


def test_a_terminal_gets_bars_and_is_asked_before_anything_goes():
    assert "3.0/3.0 MB" in on_a_terminal("pull", "a", "b")[1]
    assert "add --yes" in str(stoker("rm", "a", "b").exception)
    question = "Delete ollama:a:latest, ollama:b:latest, and free 3.0 MB?"
    for answer, expected in (("\n", 1), ("y\n", 0)):
        status, shown = on_a_terminal("rm", "a", "b", typed=answer)
        assert (status, question in shown) == (expected, True)
    assert "No models yet" in stoker("list").stdout


def test_rm_deletes_nothing_unless_every_name_can_go():
    stoker("pull", "a", "--data-dir", "other")
    Path("mine").mkdir()
    for name, phrase in (("gone", "not on this machine"), ("mine", "folder of your own")):
        assert phrase in str(stoker("rm", "a", name, "--yes", "--data-dir", "other").exception)
    removed = stoker("rm", "a", "--yes", "--data-dir", "other")
    assert removed.stdout == "Deleted ollama:a:latest, and freed 3.0 MB.\n"


def test_download_refuses_what_cannot_run_and_asks_for_nothing_that_is_here(registry):
    with pytest.raises(ModelError, match="was not downloaded"):
        download("a", Settings.load(memory="2MB"))
    first = download("a", Settings.load())
    registry.requests.clear()
    assert (download("a", Settings.load()), registry.requests) == (first, [])
