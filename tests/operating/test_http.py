"""Requests as Java, curl, nginx and people's own code send them."""

import json
import socket
import subprocess

import anthropic
import pytest

from stoker.core.errors import InvalidRequestError
from stoker.server.bodies import decode_json
from stoker.server.paths import plain_path
from tests.operating.rig import CHAT, COMPLETE, HELLO

BODY = {"prompt": "Hello", "max_tokens": 3, "temperature": 0, "ignore_eos": True}


def curl(*arguments, body):
    command = ["curl", "-sS", "--fail-with-body", "--noproxy", "*", "--data-binary", "@-"]
    return subprocess.check_output([*command, *arguments], input=json.dumps(body), text=True)


@pytest.mark.parametrize("framing", [(), ("-H", "transfer-encoding: chunked")])
@pytest.mark.parametrize("padding", [0, 2_000_000])
def test_an_offer_of_http2_is_declined_and_the_body_kept(tiny, framing, padding):
    url, body = tiny.url + COMPLETE, BODY | {"user": " " * padding}
    earlier = tiny.log
    printed = curl("--http2", *framing, "-w", "\n%{num_connects}\n", url, url, body=body).split(
        "\n"
    )
    expected = tiny.ask(COMPLETE, **BODY)["choices"]
    assert [json.loads(printed[at])["choices"] for at in (0, 2)] == [expected] * 2
    assert [printed[at] for at in (1, 3)] == ["1", "0"]
    assert "upgrade" not in tiny.log.removeprefix(earlier).lower()


def test_a_request_for_a_websocket_gets_an_ordinary_answer(tiny):
    headers = {"connection": "Upgrade", "upgrade": "websocket"}
    assert tiny.http.get("/v1/responses", headers=headers).status_code == 405
    assert tiny.http.request("CONNECT", "/", headers={"connection": "close"}).status_code > 399


@pytest.mark.parametrize("stream", [False, True])
def test_an_http_1_0_reply_has_no_chunks(tiny, stream):
    text = json.dumps(BODY | {"stream": stream})
    with socket.create_connection(("127.0.0.1", tiny.http.base_url.port)) as client:
        client.sendall(
            f"POST {COMPLETE} HTTP/1.0\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode()
        )
        with client.makefile("rb") as reply:
            head, _, body = reply.read().decode().partition("\r\n\r\n")
    assert "chunked" not in head
    parts = [json.loads(part.removeprefix("data: ")) for part in body.split("\n\n")[:-2] or [body]]
    whole = tiny.ask(COMPLETE, **BODY)["choices"][0]["text"]
    assert "".join(part["choices"][0]["text"] for part in parts) == whole


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ("//v1//chat/completions/", CHAT),
        ("/v1/v1/chat/completions", CHAT),
        ("/v1\r/chat/completions ", CHAT),
        ("/openai/v1/chat/completions", CHAT),
        (CHAT + "/chat/completions", CHAT),
        (CHAT + CHAT, CHAT),
        (CHAT + "/models", "/v1/models"),
        ("/llm" + CHAT, CHAT),
        ("/api/v1/v1/chat/completions", CHAT),
        ("/v1/models/name/", "/v1/models/name/"),
        ("/v1/health", "/health"),
        ("/llm/", "/"),
        ("/llms/v1/models", "/llms/v1/models"),
        ("/v1/models/owner/v1/name", "/v1/models/owner/v1/name"),
    ],
)
def test_a_path_means_the_same_however_it_was_joined(sent, meant):
    assert plain_path(sent, "/llm") == meant


def test_joined_paths_reach_their_routes_and_an_unknown_prefix_is_explained(tiny):
    with anthropic.Anthropic(base_url=f"{tiny.url}/v1", api_key="unused") as claude:
        assert claude.messages.create(model="tiny", messages=HELLO, max_tokens=1).usage
    assert tiny.ask(f"{COMPLETE}/", **BODY)["choices"]
    assert "If a proxy adds /llm, start Stoker with --root-path" in tiny.post(f"/llm{CHAT}").text


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{model:tiny,prompt:Hi}", "quotes are missing"),
        ("'{model: tiny}'", "quotes are missing"),
        ('\'{"model": "tiny"}\'', "left its own quoting"),
        (r"{\"model\": \"tiny\"}", "left its own quoting"),
        ("{'model': 'tiny'}", "straight double quotes"),
        ("{\u201cmodel\u201d: 1}", "straight double quotes"),
        ("model=tiny&prompt=Hi", "It is a form"),
        ("", "It is empty"),
        ('{"model": }', r"position 10\)\.$"),
    ],
)
def test_a_body_that_is_not_json_gets_the_likely_cause(body, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        decode_json(body.encode())


def test_a_compressed_body_is_called_so(tiny):
    response = tiny.http.post(CHAT, content=b"\x1f\x8b", headers={"content-encoding": "gzip"})
    assert "compressed with gzip" in response.json()["error"]["message"]
