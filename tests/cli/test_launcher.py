"""`stoker.serve`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import stoker
from tests.support.server import clean_environment, wait_until

MANUAL = Path(__file__).parents[2] / "docs" / "chat.md"


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setenv("STOKER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("STOKER_DATA_DIR", str(tmp_path / "data"))


def running_in(folder):
    """Servers and their workers, which keep the folder that they were started in."""
    here = [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]
    return [each for each in here if each.pid != os.getpid()]


def test_the_manuals_example_runs_and_leaves_nothing_behind(tiny_folder, tmp_path, capfd):
    (example,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    example = example.replace('"HuggingFaceTB/SmolLM2-360M-Instruct"', "folder")
    names = {"folder": tiny_folder}
    exec(example.replace("context=4096", "context=64"), names)
    assert names["reply"].usage.total_tokens == 64
    assert capfd.readouterr() == (names["reply"].choices[0].message.content + "\n", "")
    assert running_in(tmp_path) == []


def test_the_server_ends_with_a_program_that_is_killed(tiny_folder, tmp_path):
    program = "import stoker, sys\nwith stoker.serve(sys.argv[1]) as url: input(url + '\\n')"
    command = [sys.executable, "-c", program, tiny_folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert re.fullmatch(rb"http://127\.0\.0\.1:\d+/v1\n", process.stdout.readline())
        assert len(running_in(tmp_path)) >= 3
        process.kill()
    wait_until(lambda: not running_in(tmp_path))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({}, "./modle"), ({"contxt": 5}, "no setting 'contxt'"), ({"threads": "many"}, "threads")],
)
def test_a_failure_to_start_is_raised_with_its_cause(settings, cause):
    with pytest.raises(stoker.StokerError, match=cause), stoker.serve("./modle", **settings):
        pass
