"""Starting a server, and failing to."""

import json
import os
import pty
import re
import shlex
import socket
import subprocess
import sys

import pytest

from stoker.backends.native.library import supported_instruction_sets
from tests.support.models import SMOL, smol_folder
from tests.support.server import STOKER, Server, clean_environment, run_stoker


def complaint(*arguments, cwd, **environment):
    result = run_stoker("serve", *arguments, cwd=cwd, **environment)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def test_the_banners_curl_command_works(tiny):
    assert "context 2,048 tokens" in tiny.log
    command = shlex.split(re.search(r"curl .*", tiny.log)[0])
    printed = subprocess.run([*command, "--noproxy", "*"], capture_output=True, check=True).stdout
    assert json.loads(printed)["choices"][0]["message"]["role"] == "assistant"


def test_the_banner_names_the_back_end_and_its_instruction_set(tiny):
    assert f"tokens) on native, {supported_instruction_sets()[0]}\n" in tiny.log


def test_a_first_start_on_a_terminal_shows_a_progress_bar(tmp_path, tiny_folder):
    terminal, its_end = pty.openpty()
    command = [*STOKER, "serve", tiny_folder, "--port", "0", "--cache-dir", tmp_path]
    environment = clean_environment(TERM="xterm", STOKER_DATA_DIR=str(tmp_path))
    with subprocess.Popen(command, stdout=its_end, stderr=its_end, env=environment) as server:
        os.close(its_end)
        shown = b""
        try:
            while b"is ready" not in shown:
                shown += os.read(terminal, 4096)
        finally:
            server.terminate()
    os.close(terminal)
    assert re.search(r"tiny: Preparing the weights .*\d+%", shown.decode(errors="replace"))


def test_a_port_in_use_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in complaint("--port", port, cwd=tmp_path)


def test_a_mistyped_model_is_one_line(tmp_path):
    assert "./modle" in complaint("./modle", "--port", 0, cwd=tmp_path)


def test_a_bad_setting_is_named_as_it_was_given(tmp_path):
    assert "--threads" in complaint("--threads", "many", cwd=tmp_path)
    assert "STOKER_THREADS" in complaint(cwd=tmp_path, STOKER_THREADS="0")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_come_from_a_dot_env_saved_on_windows(tmp_path, encoding):
    (tmp_path / ".env").write_bytes("STOKER_CONTEXT=1\r\nOTHER=x\r\n".encode(encoding))
    assert "STOKER_CONTEXT" in complaint(cwd=tmp_path)


def test_a_flag_beats_the_environment_and_that_beats_dot_env(tmp_path, tiny_folder):
    (tmp_path / ".env").write_text("STOKER_CONTEXT=100\nSTOKER_ALIAS=a=tiny\nSTOKER_PORT=bad\n")
    with Server(tmp_path, tiny_folder, STOKER_CONTEXT="200", STOKER_PORT="worse") as server:
        assert server.http.get("/v1/models/a").json()["context_length"] == 200


def test_a_downloaded_model_starts_with_no_network(tmp_path):
    smol_folder()
    with socket.create_server(("127.0.0.1", 0)) as hub:
        endpoint = f"http://127.0.0.1:{hub.getsockname()[1]}"
        with Server(tmp_path, SMOL, HF_ENDPOINT=endpoint) as server:
            messages = [{"role": "user", "content": "What is the capital of France?"}]
            reply = server.ask("/v1/chat/completions", messages=messages, temperature=0)
        hub.setblocking(False)
        with pytest.raises(BlockingIOError):
            hub.accept()
    assert "Paris" in reply["choices"][0]["message"]["content"]


def test_help_imports_nothing_heavy():
    script = "import sys, stoker.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "typer" in loaded.split()
    assert not {"numpy", "openvino", "fastapi", "huggingface_hub"} & set(loaded.split())
