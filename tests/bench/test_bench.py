"""The benchmark's method. No figure is judged here."""

import asyncio
import json
import shlex

import httpx2
import pytest

from stoker.bench.client import Client, Exchange
from stoker.bench.errors import BenchError
from stoker.bench.prose import Prose
from stoker.bench.results import Figure, Row
from stoker.bench.target import Target
from stoker.bench.trial import Ruler, Trial
from tests.support.models import write_tiny_chat_model
from tests.support.server import STOKER, run_stoker


def test_it_compares_a_command_with_a_url(tmp_path, tiny):
    write_tiny_chat_model(tmp_path / "long", max_position_embeddings=8192)
    command = shlex.join([*STOKER, "serve", "long", "--cache-dir", "cache", "--port", "{port}"])
    names = "decode,prompt,users,shared-prompt,rewrite,restart,agent"
    flags = ("--rounds", 1, "--json", "--workloads", names)
    result = run_stoker("bench", f"started={command}", f"running={tiny.url}", *flags, cwd=tmp_path)

    rows = json.loads(result.stdout)
    assert list(rows) == [*names.split(","), "memory"]
    assert all(row["servers"]["started"]["median"] > 0 for row in rows.values())
    failed = {name for name, row in rows.items() if row["servers"]["running"]["failure"]}
    assert failed == {"restart", "agent"}
    assert "maximum context length" in rows["agent"]["servers"]["running"]["failure"]
    assert result.returncode == 1


def test_it_prints_a_table(tmp_path, tiny):
    flags = ("--workloads", "prompt", "--rounds", 2)
    result = run_stoker("bench", f"a={tiny.url}/v1/", f"b={tiny.url}", *flags, cwd=tmp_path)
    assert result.returncode == 0
    assert "1.00x as good" in result.stdout  # The same server holds the same memory.


def test_prompts_have_the_stated_length_and_a_warm_one_is_not_called_cold(tiny):
    async def ask_twice():
        target = Target(tiny.url, model=None, api_key=None)
        await target.start()
        trial = Trial(target, Prose("seed"), await Ruler.measure(target.client))
        messages = trial.fresh("Why?", tokens=1500)
        exchanges = [await trial.client.chat(messages, 1) for _ in range(2)]
        await target.close()
        return trial, *exchanges

    trial, first, second = asyncio.run(ask_twice())
    assert trial.cold(first).prompt_tokens == pytest.approx(1500, rel=0.03)
    with pytest.raises(BenchError, match="reused"):
        trial.cold(second)


def test_a_short_reply_is_no_fair_comparison():
    usage = json.dumps({"choices": [], "usage": {"completion_tokens": 3}})
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, text=f"data: {usage}\n\n"))
    client = Client(httpx2.AsyncClient(transport=transport, base_url="http://localhost"), "m")
    with pytest.raises(BenchError, match="3 tokens where 8"):
        asyncio.run(client.chat([], 8))


def test_a_stall_that_has_not_ended_counts_as_a_gap():
    assert Exchange(arrivals=[1.0, 1.5, 9.0]).longest_gap(until=4.0) == 2.5


@pytest.mark.parametrize(("higher_is_better", "lead"), [(True, 0.25), (False, 4)])
def test_the_lead_is_a_ratio_of_medians(higher_is_better, lead):
    ours, theirs = Figure("a", [1, 2, 90]), Figure("b", [8])
    assert Row("", "", "", higher_is_better, [ours, theirs]).lead_over(theirs) == lead


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["no such thing"], "neither a URL nor a command"),
        (["missing-program {port}"], "cannot be run"),
        (["localhost:1", "--workloads", "speed"], "Choose from decode"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, arguments, words):
    result = run_stoker("bench", *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert words in result.stderr
