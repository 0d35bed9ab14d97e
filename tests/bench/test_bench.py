"""The benchmark's method. No figure is judged here."""

import asyncio
import json
import shlex
from types import SimpleNamespace

import httpx2
import pytest
from rich.console import Console

from stoker.bench.client import Client, Exchange
from stoker.bench.errors import BenchError
from stoker.bench.prose import Prose
from stoker.bench.results import Figure, Row, as_json, as_table
from stoker.bench.runner import Runner
from stoker.bench.target import Target
from stoker.bench.trial import Ruler, Trial
from stoker.bench.workloads import WORKLOADS
from tests.support.models import write_tiny_chat_model
from tests.support.server import STOKER, run_stoker


def test_it_compares_a_command_with_a_url(tmp_path, tiny):
    write_tiny_chat_model(tmp_path / "long", max_position_embeddings=8192)
    command = shlex.join([*STOKER, "serve", "long", "--cache-dir", "cache", "--port", "{port}"])
    names = "decode,prose,code,prompt,users,shared-prompt,rewrite,start,restart,agent"
    flags = ("--rounds", 1, "--json", "--workloads", names)
    result = run_stoker("bench", f"started={command}", f"running={tiny.url}", *flags, cwd=tmp_path)

    rows = json.loads(result.stdout)
    assert list(rows) == [*names.split(","), "memory"]
    assert all(row["servers"]["started"]["median"] > 0 for row in rows.values())
    failed = {name for name, row in rows.items() if row["servers"]["running"]["failure"]}
    assert failed == {"start", "restart", "agent"}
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


def run_on_fake(workload, usage, seed="seed"):
    """Returns the figure and the requests. `usage` counts the tokens of a request."""
    requests = []

    def answer(request):
        requests.append(json.loads(request.content))
        chunk = {"choices": [{"delta": {"content": "Yes."}}], "usage": usage(requests[-1])}
        return httpx2.Response(200, text=f"data: {json.dumps(chunk)}\n\n")

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer), base_url="http://localhost")
    trial = Trial(SimpleNamespace(client=Client(http, "m")), Prose(seed), Ruler(0, 1))
    return asyncio.run(WORKLOADS[workload].run(trial)), requests


@pytest.mark.parametrize(
    ("cached", "recomputed"),
    [((0, 0, 0), 900 + 950), ((0, 900, 950), 0), ((0, 907, 600), 350)],
)
def test_only_what_a_conversation_sent_before_counts_as_recomputed(cached, recomputed):
    def usage(request):
        turn = len(request["messages"]) // 2 - 1
        return {
            "prompt_tokens": 900 + 50 * turn,
            "prompt_tokens_details": {"cached_tokens": cached[turn]},
            "completion_tokens": request["max_tokens"],
        }

    figure, requests = run_on_fake("conversations", usage)
    assert figure == 24 * recomputed
    openings = [request["messages"][0]["content"] for request in requests]
    assert openings == list(dict.fromkeys(openings)) * 3


def test_the_conversations_have_the_stated_size(tiny, monkeypatch):
    exchanges, chat = [], Client.chat

    async def noted(*arguments):
        exchanges.append(await chat(*arguments))
        return exchanges[-1]

    monkeypatch.setattr(Client, "chat", noted)
    runner = Runner([Target(tiny.url, model=None, api_key=None)], rounds=1, say=print)
    asyncio.run(runner.run([WORKLOADS["conversations"]]))
    total = sum(each.prompt_tokens + each.reply_tokens for each in exchanges[-24:])
    assert total == pytest.approx(24_576, rel=0.03)


@pytest.mark.parametrize("workload", ["prose", "code"])
def test_a_round_has_one_greedy_request_whose_reply_may_end(workload):
    def request(seed, reply_tokens=130):
        return run_on_fake(workload, lambda _: {"completion_tokens": reply_tokens}, seed)[1][0]

    assert request("a") == request("a") != request("c")
    assert (request("a")["temperature"], request("a")["ignore_eos"]) == (0, False)
    with pytest.raises(BenchError, match="5 tokens is too short"):
        request("a", reply_tokens=5)


def test_a_stall_that_has_not_ended_counts_as_a_gap():
    assert Exchange(arrivals=[1.0, 1.5, 9.0]).longest_gap(until=4.0) == 2.5


@pytest.mark.parametrize(("higher_is_better", "lead"), [(True, 0.25), (False, 4)])
def test_the_lead_is_a_ratio_of_medians(higher_is_better, lead):
    ours, theirs = Figure("a", [1, 2, 90]), Figure("b", [8])
    assert Row("", "", "", higher_is_better, [ours, theirs]).lead_over(theirs) == lead


@pytest.mark.parametrize(("ours", "theirs", "lead"), [(0, 0, 1), (7, 0, 0), (0, 7, None)])
def test_zero_is_a_figure(ours, theirs, lead, capsys):
    rows = [Row("row", "", "tokens", False, [Figure("a", [ours]), Figure("b", [theirs])])]
    assert as_json(rows)["row"]["servers"]["b"]["lead_of_first"] == lead
    Console().print(as_table(rows))
    assert " 0 tokens" in capsys.readouterr().out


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
