"""One fleet serves all these tests, and each leaves it whole and idle."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx2
import openai
import psutil
import pytest

from tests.gateway.rig import EMBEDDER, KEY, OTHER_KEY, QUEUE, RERANKER, bearer
from tests.operating.rig import unread_request
from tests.support.models import SMOL
from tests.support.postgres import PASSWORD
from tests.support.server import wait_until

CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
QUESTION = "What is the capital of France?"
ASKED = [{"role": "user", "content": QUESTION}]
ENDLESS = {"model": SMOL, "max_tokens": 1000, "ignore_eos": True}
RANKING = {"model": RERANKER, "query": QUESTION, "documents": ["Coal.", "Paris is in France."]}


def chat(fleet, messages, max_tokens=2, **fields):
    return fleet.openai.chat.completions.create(
        model=SMOL, messages=messages, max_tokens=max_tokens, temperature=0, **fields
    )


@contextmanager
def endless(http, prompt, **fields):
    body = ENDLESS | {"prompt": prompt, "stream": True} | fields
    with http.stream("POST", COMPLETE, json=body) as response:
        assert response.status_code == 200, response.read()
        lines = response.iter_lines()
        next(lines)
        yield lines


def stream_on_each(fleet, stack):
    """Opens streams through the gateway until each replica has one, and returns one of each."""
    streams = {}
    while len(streams) < 2:
        before = fleet.metric("requests_running")
        lines = stack.enter_context(endless(fleet.http, chr(ord("a") + int(sum(before))) * 9))
        streams[int(fleet.metric("requests_running")[1] > before[1])] = lines
    return streams


def until_idle(fleet):
    wait_until(lambda: not any(fleet.metric("requests_waiting") + fleet.metric("requests_running")))


def test_it_lists_the_models_of_every_replica(fleet):
    assert {model.id for model in fleet.openai.models.list()} == {SMOL, EMBEDDER, RERANKER}
    with pytest.raises(openai.NotFoundError):
        fleet.openai.chat.completions.create(model="another", messages=ASKED)


def test_chat_and_completions_carry_through(fleet):
    text = chat(fleet, ASKED, 10).choices[0].message.content
    assert "Paris" in text
    *chunks, last = chat(fleet, ASKED, 10, stream=True, stream_options={"include_usage": True})
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert last.usage.completion_tokens
    body = {"model": SMOL, "prompt": "1, 2, 3, 4,", "max_tokens": 2, "temperature": 0, "mood": 1}
    response = fleet.http.post(COMPLETE, json=body)
    assert response.json()["choices"][0]["text"] == " 5"
    assert "mood" in response.headers["stoker-ignored"]


def test_messages_carry_through(fleet):
    asked = {"model": SMOL, "messages": ASKED}
    with fleet.anthropic.messages.stream(**asked, max_tokens=10, extra_body={"top_k": 1}) as stream:
        assert "Paris" in stream.get_final_text()
    usage = fleet.anthropic.messages.create(**asked, max_tokens=1).usage
    counted = fleet.anthropic.messages.count_tokens(**asked).input_tokens
    assert counted == usage.input_tokens + usage.cache_read_input_tokens


def test_responses_carry_through(fleet):
    asked = {"model": SMOL, "input": QUESTION, "max_output_tokens": 16, "temperature": 0}
    *_, last = fleet.openai.responses.create(**asked, stream=True)
    assert "Paris" in last.response.output_text
    for replica in fleet.replicas.values():
        assert replica.http.get(f"/v1/responses/{last.response.id}").status_code == 200
    with pytest.raises(openai.NotFoundError):
        fleet.openai.responses.retrieve(last.response.id)


def test_embeddings_and_rerank_carry_through(fleet):
    vector = fleet.openai.embeddings.create(model=EMBEDDER, input="Hi").data[0].embedding
    direct = fleet.replicas[1].ask("/v1/embeddings", model=EMBEDDER, input="Hi")
    assert vector == pytest.approx(direct["data"][0]["embedding"], abs=1e-5)
    [best] = fleet.http.post("/rerank", json=RANKING | {"top_k": 1}).json()["results"]
    expected = fleet.replicas[1].ask("/rerank", **RANKING)["results"][0]["relevance_score"]
    assert best == {"index": 1, "document": "Paris is in France.", "score": pytest.approx(expected)}


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        (CHAT, {"messages": ASKED}, 400, "model"),
        (COMPLETE, {"model": SMOL, "prompt": [1, 2]}, 400, "prompt"),
        ("/v1/responses", {"model": SMOL, "input": "Hi", "mood": 1}, 400, "mood"),
        ("/v1/rerank", RANKING, 400, "Send the request to /rerank"),
        ("/tokenize", {"model": SMOL, "prompt": "Hi"}, 404, "Invalid URL"),
    ],
)
def test_it_refuses_what_the_manual_says(fleet, path, body, status, words):
    response = fleet.http.post(path, json=body)
    assert (response.status_code, words in response.text) == (status, True), response.text


def test_a_key_is_needed_and_reaches_the_replica(fleet):
    body = {"model": SMOL, "input": "Hi", "max_output_tokens": 16}
    url = fleet.http.base_url.join("/v1/responses")
    for headers in ({}, bearer("wrong"), {"x-api-key": KEY}):
        assert httpx2.post(url, json=body, headers=headers).status_code == 401
    theirs = httpx2.post(url, json=body, headers=bearer(OTHER_KEY), timeout=None).json()["id"]
    stolen = fleet.http.post(url, json=body | {"previous_response_id": theirs})
    assert stolen.json()["error"]["code"] == "previous_response_not_found"
    kept = fleet.replicas[0].http.get(f"/v1/responses/{theirs}", headers=bearer(OTHER_KEY))
    assert kept.status_code == 200


def test_a_clients_key_cannot_manage_replicas_and_no_secret_is_shown(fleet):
    for key in (KEY, OTHER_KEY):
        assert fleet.http.get("/workers", headers=bearer(key)).status_code in (401, 403)
    shown = fleet.log + "".join(replica.log for replica in fleet.replicas.values())
    assert not [secret for secret in (KEY, OTHER_KEY, PASSWORD) if secret in shown]


def test_it_listens_on_loopback_and_connects_only_to_replicas(fleet):
    gateway = psutil.Process(fleet.gateway.pid)
    sockets = [each for one in (gateway, *gateway.children()) for each in one.net_connections()]
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert [address.ip for address in listening] == ["127.0.0.1"] * 2
    own = {address.port for address in listening}
    known = own | {replica.http.base_url.port for replica in fleet.replicas.values()}
    called = {each.raddr for each in sockets if each.raddr and each.laddr.port not in own}
    assert called
    assert called <= {("127.0.0.1", port) for port in known}


def test_a_hang_up_stops_the_work(fleet):
    before = sum(fleet.metric("requests_total", status="499"))
    with endless(fleet.http, "Once"):
        pass
    with pytest.raises(httpx2.ReadTimeout):
        fleet.http.post(COMPLETE, json=ENDLESS | {"prompt": "Twice"}, timeout=1)
    until_idle(fleet)
    assert sum(fleet.metric("requests_total", status="499")) == before + 2


def test_a_429_carries_through_once_every_replica_has_refused(fleet):
    with ExitStack() as crowd:
        for replica in fleet.replicas.values():
            crowd.enter_context(endless(replica.http, "Once", n=128))
            for _ in range(QUEUE + 1):
                crowd.enter_context(unread_request(replica, COMPLETE, {"prompt": "Next"}, KEY))
        wait_until(lambda: fleet.metric("requests_total", status="429") == [1, 1])
        with pytest.raises(openai.RateLimitError) as refusal:
            chat(fleet, ASKED)
    assert (refusal.value.code, refusal.value.response.headers["retry-after"]) == (
        "queue_full",
        "2",
    )
    assert sorted(fleet.metric("requests_total", status="429")) == [2, 3]
    until_idle(fleet)


def test_interleaved_conversations_spread_out_and_return_to_their_prefixes(fleet):
    def converse(topic):
        messages = [{"role": "system", "content": f"{topic} is what we study. " * 8}, *ASKED]
        first = chat(fleet, messages)
        messages += [{"role": "assistant", "content": first.choices[0].message.content}, *ASKED]
        return chat(fleet, messages).usage.prompt_tokens_details.cached_tokens / (
            first.usage.prompt_tokens
        )

    before = fleet.metric("prompt_tokens_total")
    with ThreadPoolExecutor(4) as threads:
        assert min(threads.map(converse, ("Art", "Biology", "Chess", "Dance"))) >= 0.9
    after = fleet.metric("prompt_tokens_total")
    assert all(now > then for now, then in zip(after, before, strict=True))


def test_a_replica_leaves_and_joins_by_the_file(fleet):
    def listed():
        return len(fleet.openai.models.list().data)

    text = fleet.file.read_text()
    fleet.file.write_text("nonsense")
    wait_until(lambda: "The replicas stay as they were" in fleet.log)
    assert listed() == 3
    with ExitStack() as stack:
        lines = stream_on_each(fleet, stack)[1]
        fleet.file.write_text("")
        wait_until(lambda: listed() == 1)
        assert fleet.metric("requests_running")[1]
        assert "error" not in next(lines)
    until_idle(fleet)
    fleet.file.write_text(text)
    wait_until(lambda: listed() == fleet.routes_to(1) == 3)


def test_killing_a_replica_fails_only_its_own_requests_and_loses_no_response(fleet):
    asked = {"model": SMOL, "max_output_tokens": 16, "temperature": 0}
    first = fleet.replicas[0].ask("/v1/responses", input="My name is Ada.", **asked)
    with ExitStack() as stack:
        streams = stream_on_each(fleet, stack)
        fleet.kill(0)
        later = fleet.openai.responses.create(input="Hi", previous_response_id=first["id"], **asked)
        assert "error" in "".join(streams[0])
        assert not any("error" in next(streams[1]) for _ in range(40))
    assert later.usage.input_tokens > first["usage"]["total_tokens"]
    fleet.start(0)
    until_idle(fleet)


def test_a_rolling_restart_under_load_fails_no_request(fleet):
    done = threading.Event()

    def keep_asking(topic):
        answered = 0
        while not done.wait(0.5):
            asked = [{"role": "user", "content": f"{topic}! " * 5}]
            assert list(chat(fleet, asked, 4, stream=True))[-1].choices[0].finish_reason
            answered += 1
        return answered

    with ThreadPoolExecutor() as threads:
        counts = threads.map(keep_asking, ("Art", "Biology", "Chess"))
        try:
            for number in (1, 0):
                fleet.replicas[number].stop()
                fleet.start(number)
        finally:
            done.set()
        assert min(counts) > 2
