"""`stoker chat`, through pipes and through a terminal."""

import os
import pty
import re
import signal
import socket
import subprocess
import threading
from contextlib import suppress

import psutil
import pytest

from stoker.cli.terminal.screen import Screen
from tests.support.server import STOKER, Server, clean_environment, wait_until


@pytest.fixture
def silent_port():
    """Held, so that nothing else can answer there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def piped(data, *arguments, cwd, port):
    folders = {"STOKER_CACHE_DIR": str(cwd / "cache"), "STOKER_DATA_DIR": str(cwd / "data")}
    return subprocess.run(
        [*STOKER, "chat", *map(str, arguments)],
        input=data,
        cwd=cwd,
        env=clean_environment(STOKER_PORT=str(port), **folders),
        capture_output=True,
        check=False,
    )


def port_of(server):
    return server.url.rpartition(":")[2]


class Terminal:
    def __init__(self, *arguments, cwd):
        self._keys, device = pty.openpty()
        self._output = b""
        self._seen = 0
        self.process = subprocess.Popen(
            [*STOKER, "chat", *arguments],
            stdin=device,
            stdout=device,
            stderr=device,
            cwd=cwd,
            env=clean_environment(TERM="xterm", PROMPT_TOOLKIT_NO_CPR="1"),
        )
        os.close(device)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._reader.join()
        os.close(self._keys)

    def type(self, keys):
        self.wait_for(r"\x1b\[\?2004h")  # The prompt is ready once it asks for marked pastes.
        os.write(self._keys, keys.encode())

    def wait_for(self, pattern):
        """Consumes the output up to the match."""

        def search():
            assert self._reader.is_alive(), self._output
            return re.compile(pattern.encode()).search(self._output, self._seen)

        found = wait_until(search)
        self._seen = found.end()
        return found

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._keys, 65536):
                self._output += data


def test_in_a_terminal_it_remembers_stops_and_starts_again(smol, tmp_path):
    def model():
        return smol.http.get("/").json()["models"][0]

    def prompt_tokens_of(keys):
        terminal.type(keys)
        return int(terminal.wait_for(r"of (\d+) prompt tokens reused")[1])

    question = "What is the capital of France? Answer in one word.\r"
    with Terminal("--url", f"{smol.url}/v1", cwd=tmp_path) as terminal:
        terminal.type(f"\x1b[200~{'9876543210' * 700}\x1b[201~\r")
        wait_until(lambda: model()["running"])
        terminal.process.send_signal(signal.SIGINT)
        terminal.wait_for("Stopped")
        wait_until(lambda: not model()["running"])
        first = prompt_tokens_of(question)
        assert first < 100
        assert prompt_tokens_of("\x1b[A\r") > first  # The up arrow.
        terminal.type("/new\r")
        assert prompt_tokens_of(question) == first
        terminal.type("\x04")
        assert terminal.process.wait() == 0


def test_piped_it_starts_a_server_prints_only_the_answer_and_leaves_nothing_running(
    tiny, tiny_folder, tmp_path
):
    """The running server has no model of that name, so it is passed over."""
    (tmp_path / "other").symlink_to(tiny_folder)
    (tmp_path / "stoker.toml").write_text("[models.other]\ntemperature = 0\nmax_tokens = 6\n")
    (tmp_path / ".env").write_text("STOKER_PRECISION=full\nSTOKER_API_KEY_FILE=keys\n")
    (tmp_path / "keys").write_text("# The team's\nfirst-key\nsecond-key\n")
    data = "Héllo\r\nthere\r\n".encode("utf-16")
    result = piped(data, "./other", "--system", "Be brief.", cwd=tmp_path, port=port_of(tiny))
    messages = [{"role": "system", "content": "Be brief."}, {"content": "Héllo\nthere"}]
    with Server(tmp_path / "alike", tiny_folder, "--precision", "full") as alike:
        reply = alike.ask("/v1/chat/completions", messages=messages, temperature=0, max_tokens=6)
    assert result.stdout.decode() == reply["choices"][0]["message"]["content"] + "\n"
    assert result.stderr == b"The reply was cut off at the token limit.\n"
    assert not [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(tmp_path)]


def test_it_finds_the_running_server_and_reports_its_refusal(tiny, tmp_path):
    result = piped(b"0123456789" * 300, cwd=tmp_path, port=port_of(tiny))
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"maximum context length is 2048" in result.stderr


@pytest.mark.parametrize(
    ("data", "arguments", "cause"),
    [
        (b" \n", [], "The input is empty"),
        (b"Hi", ["--url", "127.0.0.1:{port}"], "No server answers at http://127.0.0.1:"),
        (b"Hi", ["./modle"], "./modle"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, silent_port, data, arguments, cause):
    arguments = [each.format(port=silent_port) for each in arguments]
    result = piped(data, *arguments, cwd=tmp_path, port=silent_port)
    (line,) = result.stderr.decode().splitlines()
    assert result.returncode == 1
    assert cause in line


@pytest.mark.parametrize(("terminal", "shown"), [(True, "a[2J\tb\n"), (False, "a\x1b[2J\t\x9bb\n")])
def test_control_characters_reach_a_pipe_but_never_a_terminal(capsys, monkeypatch, terminal, shown):
    monkeypatch.setattr("sys.stdout.isatty", lambda: terminal)
    screen = Screen()
    with screen.reply():
        screen.write("\x1b[1mHm", reasoning=True)
        screen.write("a\x1b[2J\t\x9bb")
    assert capsys.readouterr() == (shown, "[1mHm\n\n")
