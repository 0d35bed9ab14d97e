"""The workloads of bulk jobs. No figure is judged here."""

import asyncio
import json
from types import SimpleNamespace

import httpx2
import pytest

from stoker.bench import bulk, bystander
from stoker.bench.batches import Batch, Batches
from stoker.bench.client import Client
from stoker.bench.errors import BenchError
from stoker.bench.extraction import ORDER, extractions
from stoker.bench.prose import Prose
from stoker.bench.target import Target
from stoker.bench.trial import Ruler, Trial
from stoker.bench.workloads import WORKLOADS

RECORD = json.dumps(dict.fromkeys(ORDER))


@pytest.fixture(autouse=True)
def few_lines(monkeypatch):
    monkeypatch.setattr(bulk, "RECORDS", 4)
    monkeypatch.setattr(bystander, "LINES", 1000)
    monkeypatch.setattr(bystander, "MOMENTS", 1)


def on_server(server, work):
    """Returns what `work` does and its notes, once it is seen to have left nothing behind."""

    async def run():
        target = Target(server.url, model=None, api_key=None)
        await target.start()
        try:
            trial = Trial(target, Prose("seed"), await Ruler.measure(target.client))
            return await work(trial), trial.notes
        finally:
            await target.close()

    def stored():
        return {each.id for each in (*server.openai.files.list(), *server.openai.batches.list())}

    before = stored()
    result = asyncio.run(run())
    assert stored() <= before
    return result


def fake_http(answer):
    return httpx2.AsyncClient(transport=httpx2.MockTransport(answer), base_url="http://localhost")


def on_fake(workload, *, text=RECORD, cached=0, status=200):
    """Runs it on a server with no Batch API, and returns how many requests were open at each."""
    waiting, crowds = [], []

    async def answer(request):
        if request.url.path == "/batches":
            return httpx2.Response(404)
        usage = {"prompt_tokens": 9, "completion_tokens": 1}
        if json.loads(request.content).get("stream"):
            return httpx2.Response(200, text=f"data: {json.dumps({'usage': usage})}\n\n")
        waiting.append(request)
        crowds.append(len(waiting))
        await asyncio.sleep(0)
        waiting.pop()
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        reply = {"choices": [{"message": {"content": text}}], "usage": usage}
        return httpx2.Response(status, json=reply)

    target = SimpleNamespace(client=Client(fake_http(answer), "m"))
    asyncio.run(WORKLOADS[workload].run(Trial(target, Prose("seed"), Ruler(0, 1))))
    return crowds


def test_a_server_with_the_batch_api_gets_a_batch(tiny):
    figure, (note,) = on_server(tiny, WORKLOADS["bulk"].run)
    assert figure > 0
    assert note.startswith("4 as a batch")


def test_any_other_server_is_kept_full(monkeypatch):
    monkeypatch.setattr(bulk, "RECORDS", 200)
    crowds = on_fake("bulk")
    assert len(crowds) == 200
    assert set(crowds[63:]) == {64}


def test_the_instruction_is_shared_and_has_the_stated_length(tiny):
    async def instruction_tokens(trial):
        first, second = (each["messages"] for each in await extractions(trial, 2))
        assert first[0] == second[0]
        assert first[1] != second[1]
        alone = await trial.client.chat([first[0], {"role": "user", "content": ""}], 1)
        return trial.cold(alone).prompt_tokens - trial.ruler.frame_tokens

    assert on_server(tiny, instruction_tokens)[0] == pytest.approx(500, rel=0.03)


@pytest.mark.parametrize(
    ("workload", "fault", "words"),
    [
        ("bulk", {"text": RECORD[:-1]}, "did not finish the record"),
        ("bulk", {"text": "{}"}, "did not finish the record"),
        ("bulk", {"text": None}, "did not finish the record"),
        ("bulk", {"cached": 500}, "reused 500 tokens"),
        ("bulk", {"status": 429}, "answered 429"),
        ("batch-prompt", {}, "no Batch API"),
    ],
)
def test_work_that_was_not_done_gets_no_figure(workload, fault, words):
    with pytest.raises(BenchError, match=words):
        on_fake(workload, **fault)


@pytest.mark.parametrize("workload", ["batch-prompt", "batch-decode"])
def test_chats_meet_a_running_batch(tiny, workload):
    figure, (note,) = on_server(tiny, WORKLOADS[workload].run)
    assert figure > 0
    assert "idle" in note


def test_a_batch_with_a_failed_line_gets_no_figure_and_is_cleared_away(tiny):
    async def send_a_bad_line(trial):
        with pytest.raises(BenchError, match="1 of the batch's lines failed"):
            async with trial.client.batches.running([{"model": "absent"}]) as batch:
                await batch.replies()

    on_server(tiny, send_a_bad_line)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        ({"status": "completed"}, "ended too soon"),
        ({"status": "in_progress", "errors": {"data": [{"message": "Full."}]}}, "stopped: Full"),
    ],
)
def test_a_batch_that_is_not_running_is_no_load(state, words):
    batch = Batch(fake_http(lambda _: httpx2.Response(200, json=state)), {"id": "batch_1"})
    with pytest.raises(BenchError, match=words):
        asyncio.run(batch.advance())


def test_a_refused_key_is_not_taken_for_a_missing_api():
    with pytest.raises(BenchError, match="401"):
        asyncio.run(Batches(fake_http(lambda _: httpx2.Response(401))).are_served())
