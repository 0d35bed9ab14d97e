"""The examples of the guides run, on the tiny model."""

import csv
import json
import os
import shlex
import subprocess
import sys

import pytest

from stoker.cli.settings import DEFAULT_MODEL
from tests.support.batch_command import examples, port_of, read_lines, run_batch


def test_bulk_extraction(tiny, tmp_path):
    statuses = []
    for command in examples("bulk-extraction.md", tmp_path):
        arguments = shlex.split(command.replace(DEFAULT_MODEL, "tiny").removeprefix("stoker batch"))
        statuses.append(run_batch(*arguments, cwd=tmp_path, port=port_of(tiny))[0])
    assert statuses == [0, 3, 0]  # The tiny model never ends a plain reply.
    rows = list(csv.DictReader((tmp_path / "labelled.csv").read_text().splitlines()))
    assert [*rows[0]] == ["id", "product", "review", "sentiment", "is_broken", "error"]
    assert [row["id"] for row in rows] == ["1", "2", "3"]
    assert {row["is_broken"] for row in rows} <= {"true", "false"}
    assert all(each["reply"] for each in read_lines(tmp_path / "answers.jsonl"))
    assert [each["custom_id"] for each in read_lines(tmp_path / "results.jsonl")] == ["a", "b"]


# One process for all the commands, since importing lm-eval takes longer than running them.
# It ends at any other address, as a library could swallow an exception.
_LM_EVAL = """
import json, os, sys
from functools import partialmethod
from importlib.machinery import PathFinder

def confine(event, arguments):
    if event in ("socket.connect", "socket.sendto"):
        is_ours = arguments[1] == ("127.0.0.1", int(os.environ["SERVER_PORT"]))
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        is_ours = arguments[0] == "127.0.0.1"
    else:
        return
    if not is_ours:
        print("Not the test's server:", event, arguments, file=sys.stderr, flush=True)
        os._exit(1)

# The guide says that PyTorch is not needed, and it is slow to import.
class WithoutTorch(PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        return None if name in ("torch", "accelerate") else super().find_spec(name, *rest)

sys.addaudithook(confine)
sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutTorch
from lm_eval.__main__ import cli_evaluate
from lm_eval.tasks import TaskManager

# The guide has its own tasks, and each command would first read 14,000 files of public ones.
TaskManager.__init__ = partialmethod(TaskManager.__init__, include_defaults=False)

for sys.argv in json.loads(sys.argv[1]):
    cli_evaluate()
"""


def test_lm_eval(tiny, tiny_folder, tmp_path):
    ours = {
        "http://127.0.0.1:8000": tiny.url,
        f"tokenizer={DEFAULT_MODEL}": shlex.quote(f"tokenizer={tiny_folder}"),
        DEFAULT_MODEL: "tiny",
    }
    commands = examples("lm-eval.md", tmp_path)
    for theirs, own in ours.items():
        commands = [command.replace(theirs, own) for command in commands]
    # Little is inherited, since a proxy or a cache's folder can be named in many ways.
    needed = os.environ.keys() & {"PATH", "LD_LIBRARY_PATH", "PYTHONPATH"}
    environment = {name: os.environ[name] for name in needed} | {
        "HOME": str(tmp_path / "home"),
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "SERVER_PORT": port_of(tiny),
    }
    run = subprocess.run(
        [sys.executable, "-c", _LM_EVAL, json.dumps([*map(shlex.split, commands)])],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 0, run.stderr
    choices, chats = (
        read_lines(next(tmp_path.glob(f"{name}/*/samples_*.jsonl"))) for name in ("choice", "chat")
    )
    assert len(choices) == len(chats) == 3
    assert all(sample["resps"][0][0] for sample in chats)
    scored = tiny.ask(
        "/v1/completions", prompt="The capital of France is Paris", echo=True, logprobs=1
    )["choices"][0]["logprobs"]
    paris = scored["token_logprobs"][scored["tokens"].index(" Paris")]
    assert float(choices[0]["filtered_resps"][0][0]) == pytest.approx(paris, abs=1e-3)
