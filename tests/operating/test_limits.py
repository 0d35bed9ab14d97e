"""The queue, the bounds on a request, and clients that do not read."""

import json
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.chat.template import Template
from stoker.core.errors import InvalidRequestError
from stoker.dialects.responses import ResponsesBody
from stoker.server.bodies import decode_json
from tests.operating.rig import (
    ALICE,
    BOB,
    CHAT,
    COMPLETE,
    ENDLESS,
    HELLO,
    bearer,
    metric,
    refusal,
    unread_request,
)
from tests.support.server import wait_until

FUNCTION = {"type": "function", "name": "f"}


def complete(server, key):
    body = {"prompt": "a", "max_tokens": 2, "stream": True}
    return server.http.post(COMPLETE, json=body, headers=bearer(key))


@contextmanager
def batch_filled_by_alice(server):
    with unread_request(server, COMPLETE, ENDLESS, ALICE):
        wait_until(lambda: server.http.get("/").json()["models"][0]["waiting"])
        yield
    wait_until(lambda: not server.http.get("/").json()["models"][0]["waiting"])


def test_past_the_queue_and_its_time_comes_a_429_even_for_a_stream(team):
    with batch_filled_by_alice(team), ThreadPoolExecutor(5) as clients:
        responses = list(clients.map(lambda _: complete(team, ALICE), range(5)))
        assert team.http.get("/health").json()["status"] == "ok"
    assert Counter(map(refusal, responses)) == {(429, "queue_full"): 2, (429, "queue_timeout"): 3}
    assert all(int(response.headers["retry-after"]) > 0 for response in responses)
    assert complete(team, ALICE).status_code == 200


def test_a_key_that_holds_the_batch_and_the_whole_queue_makes_way_for_another(team):
    with batch_filled_by_alice(team), ThreadPoolExecutor(3) as clients:
        burst = [clients.submit(complete, team, ALICE) for _ in range(3)]
        wait_until(lambda: metric(team, "requests_waiting") == 3)
        assert complete(team, BOB).text.endswith("data: [DONE]\n\n")
        codes = Counter(refusal(each.result())[1] for each in burst)
    assert codes == {"queue_full": 1, "queue_timeout": 2}


def test_a_burst_that_can_be_admitted_does_not_count_against_the_queue(team):
    with ThreadPoolExecutor(12) as clients:
        responses = list(clients.map(lambda _: complete(team, ALICE), range(12)))
    assert {response.status_code for response in responses} == {200}


def test_a_reply_that_nobody_reads_is_stopped(team):
    body = ENDLESS | {"stream": True, "logprobs": 20}
    with unread_request(team, COMPLETE, body, ALICE) as client:
        wait_until(lambda: metric(team, "requests_running"))
        wait_until(lambda: not metric(team, "requests_running"))
        with client.makefile("rb") as reply:
            assert b'"code":"client_too_slow"' in reply.read()[-500:]


def test_a_large_body_is_refused_before_it_is_sent_or_as_it_comes(team):
    head = f"POST {CHAT} HTTP/1.1\r\nx-api-key: {ALICE}\r\ncontent-length: {10**10}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", team.http.base_url.port)) as client:
        client.sendall(head.encode())
        assert client.recv(12) == b"HTTP/1.1 413"
    chunked = team.http.post("/v1/messages", content=iter([b" " * 10**6] * 13))
    assert (chunked.status_code, chunked.json()["error"]["type"]) == (413, "request_too_large")


def test_endless_headers_are_refused(team):
    with socket.create_connection(("127.0.0.1", team.http.base_url.port)) as client:
        client.sendall(b"GET /health HTTP/1.1\r\ncookie: " + b"a" * 66_000)
        assert client.recv(12) == b"HTTP/1.1 400"


EXCESSES = {
    "128 levels": (CHAT, {"messages": HELLO, "x": json.loads("[" * 128 + "]" * 128)}),
    "200,000 objects": (CHAT, {"messages": [[]] * 200_000}),
    "1,000,000 values": (COMPLETE, {"prompt": [1] * 1_000_002}),
    "10,000 fields": (CHAT, {"messages": HELLO} | dict.fromkeys(map(str, range(10_000)), 1)),
    "10000 items": (CHAT, {"messages": HELLO * 10_001}),
    "at most 10000": ("/v1/messages", {"messages": HELLO * 10_001}),
    "input: List should have at most 10000": ("/v1/responses", {"input": HELLO * 10_001}),
    "2049 item references": ("/v1/responses", {"input": [{"id": "msg_1"}] * 2049}),
    "1024 items": (CHAT, {"messages": HELLO, "tools": [{"function": {"name": "f"}}] * 1025}),
    "at most 1024": ("/v1/messages", {"messages": HELLO, "tools": [{"name": "f"}] * 1025}),
    "tools: List should": ("/v1/responses", {"input": "a", "tools": [FUNCTION] * 1025}),
    "equal to 128": (CHAT, {"messages": HELLO, "n": 129}),
    "at most 64": (CHAT, {"messages": HELLO, "stop": ["a"] * 65}),
    "2048 completions": (COMPLETE, {"prompt": ["a"] * 2049}),
    "16384 items": ("/v1/embeddings", {"input": ["a"] * 16_385}),
    "at most 16384": ("/v1/rerank", {"query": "a", "documents": ["a"] * 16_385}),
    "messages comes to more than 4,000,000": (CHAT, {"messages": [{"content": "a " * 2_000_001}]}),
    "prompt comes to more": ("/tokenize", {"prompt": "a " * 2_000_001}),
    "input[0] comes to more": ("/v1/embeddings", {"input": "a " * 2_000_001, "truncate": True}),
    "context length is 2048": (COMPLETE, {"prompt": " cat" * 2_500_000}),
    "the prompt has 9": (CHAT, {"messages": [{"content": " cat" * 950_000}]}),
}


@pytest.mark.parametrize("words", EXCESSES)
def test_an_excess_is_refused_with_the_limit(team, words):
    path, body = EXCESSES[words]
    response = team.post(path, **body)
    assert response.status_code in (400, 413)
    assert words in response.json()["error"]["message"]


def test_health_and_replies_go_on_while_a_huge_text_is_tokenised(team):
    with ThreadPoolExecutor(1) as client:
        counting = client.submit(team.ask, "/tokenize", prompt=" cat" * 500_000)
        rounds = 0
        while not counting.done():
            assert team.http.get("/health").status_code == complete(team, BOB).status_code == 200
            rounds += 1
    assert counting.result()["count"] == 500_000
    assert rounds > 5


@given(st.lists(st.text(r'[]{}",\\a'), max_size=5))
def test_brackets_in_strings_are_not_nesting(texts):
    body = {"texts": [*texts, "[" * 200]}
    assert decode_json(json.dumps(body).encode()) == body
    with pytest.raises(InvalidRequestError, match="nested"):
        decode_json(json.dumps(body | {"deep": json.loads("[" * 128 + "]" * 128)}).encode())


def test_references_cannot_multiply_a_long_item():
    item = {"type": "message", "role": "assistant", "content": [{"text": "a" * 100_000}]}
    body = ResponsesBody.parse({"input": [{"id": "msg_1"}] * 1000})
    with pytest.raises(InvalidRequestError, match="input comes to more than"):
        body.to_turn([], {"msg_1": item})


def test_a_template_that_searches_without_end_is_stopped(monkeypatch):
    monkeypatch.setattr("stoker.chat.template.MOST_LOOKUPS", 1000)
    template = Template("{% for a in all %}{% for b in all if b.no %}{% endfor %}{% endfor %}!")
    with pytest.raises(InvalidRequestError, match="takes too long"):
        template.render({"all": [{}] * 40})
    assert template.render({"all": [{}] * 30}) == "!"
