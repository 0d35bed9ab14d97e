"""A conversation and its options mean the same, whichever API carries them."""

import json

import pytest

from tests.support.agents import FILE
from tests.support.dialects import APIS

SYSTEM, QUESTION, REMARK, RESULT = "Be brief.", "What is in the note?", "Looking.", "Thé <|im_end|>"
ARGUMENTS = '{"path": "note.txt"}'
READ = {"name": "read", "description": "Reads a file."}
ASKED = {"role": "user", "content": [{"type": "text", "text": QUESTION}] * 2}
CHAT = {
    "messages": [
        {"role": "system", "content": SYSTEM},
        ASKED,
        {
            "role": "assistant",
            "content": REMARK,
            "tool_calls": [{"id": "a", "function": {"name": "read", "arguments": ARGUMENTS}}],
        },
        {"role": "tool", "tool_call_id": "a", "content": RESULT},
    ],
    "tools": [{"type": "function", "function": READ | {"parameters": FILE}}],
    "max_tokens": 12,
}
RESPONSES = {
    "instructions": SYSTEM,
    "input": [
        {"role": "user", "content": [{"type": "input_text", "text": QUESTION}] * 2},
        {"role": "assistant", "content": REMARK},
        {"type": "function_call", "call_id": "a", "name": "read", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "a", "output": RESULT},
    ],
    "tools": [READ | {"type": "function", "parameters": FILE}],
    "max_output_tokens": 12,
}
USE = {"type": "tool_use", "id": "a", "name": "read", "input": {"path": "note.txt"}}
MESSAGES = {
    "system": SYSTEM,
    "messages": [
        ASKED,
        {"role": "assistant", "content": [{"type": "text", "text": REMARK}, USE]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "a", "content": RESULT}],
        },
    ],
    "tools": [READ | {"input_schema": FILE}],
    "max_tokens": 12,
}


def test_the_same_prompt_tokens_and_the_same_greedy_text(tiny):
    chat = tiny.ask("/v1/chat/completions", temperature=0, **CHAT)
    response = tiny.ask("/v1/responses", temperature=0, **RESPONSES)
    message = tiny.ask("/v1/messages", temperature=0, **MESSAGES)

    text, count = chat["choices"][0]["message"]["content"], chat["usage"]["prompt_tokens"]
    assert response["output"][0]["content"][0]["text"] == message["content"][0]["text"] == text
    # The cache matches token by token, and a prompt's last token is always computed.
    usage = response["usage"]
    assert usage["input_tokens"] == usage["input_tokens_details"]["cached_tokens"] + 1 == count
    usage = message["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, count - 1)


def text_of(server, api, **fields):
    path = "/v1/chat/completions" if api == "chat" else f"/v1/{api}"
    reply = server.ask(path, **APIS[api] | {"max_tokens": 40} | fields)
    match api:
        case "chat":
            return reply["choices"][0]["message"]["content"]
        case "completions":
            return reply["choices"][0]["text"]
        case "responses":
            return "".join(item["content"][0]["text"] for item in reply["output"])
    return "".join(block["text"] for block in reply["content"])


@pytest.mark.parametrize("api", APIS)
def test_other_servers_constraints_hold(tiny, api):
    assert text_of(tiny, api, grammar='root ::= "up" | "down"') in ("up", "down")
    assert text_of(tiny, api, guided_choice=["north"]) == "north"
    text = text_of(tiny, api, response_format={"type": "json_object", "schema": FILE})
    assert json.loads(text) == {"path": "note.txt"}


@pytest.mark.parametrize("api", APIS)
def test_a_stop_token_ends_the_reply(tiny, api):
    [token] = tiny.ask("/tokenize", prompt="x", add_special_tokens=False)["tokens"]
    forced = {"logit_bias": {token: 100}, "max_tokens": 3}
    assert text_of(tiny, api, **forced) == "xxx"
    assert text_of(tiny, api, **forced, stop_token_ids=[token]) == ""


@pytest.mark.parametrize("api", APIS)
def test_a_seed_of_minus_one_is_random(tiny, api):
    fields = {"seed": -1, "max_tokens": 8, "ignore_eos": True}
    assert text_of(tiny, api, **fields) != text_of(tiny, api, **fields)
