"""What Windows needs, as far as it can be shown elsewhere."""

import asyncio
import subprocess
import sys

import psutil

from stoker.catalog import find_model
from stoker.core.extras import install_command
from stoker.core.models import EngineOptions, LoadOptions
from stoker.runtime.messages import Load
from stoker.runtime.worker import Worker
from tests.runtime.test_pausing import grant


def test_the_worker_is_measured_and_not_its_launcher(tmp_path, tiny_folder, monkeypatch):
    launcher = tmp_path / "python"
    launcher.write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit\n')
    launcher.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(launcher))
    options = LoadOptions(tmp_path, threads=1, memory=2**32)

    async def run():
        worker = await Worker.start(
            Load(find_model(str(tiny_folder)), options, EngineOptions()), grant
        )
        try:
            process = psutil.Process(worker.pid)
            return process.cmdline()[0], process.parent().cmdline()[1]
        finally:
            await worker.stop()

    python, parent = asyncio.run(run())
    assert (python != "/bin/sh", parent) == (True, str(launcher))


def test_once_standard_input_is_taken_nothing_else_touches_the_pipe():
    script = (
        "import sys; from stoker.core.console import take_standard_input;"
        "pipe = take_standard_input(); print(repr(sys.stdin.read()), pipe.read())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=b"ours") == b"'' b'ours'\n"


def test_an_install_command_has_the_quotes_of_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(sys, "executable", r"C:\My Tools\python.exe")
    command = install_command("gguf")
    assert command.startswith(r'"C:\My Tools\python.exe" -m pip install ')
    assert "'" not in command
