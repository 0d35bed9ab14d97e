"""Ollama's requests and replies, with no model."""

import json
import math
from contextlib import suppress

import ollama
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.core.errors import InvalidRequestError, StokerError
from stoker.core.events import Failed, fold
from stoker.core.requests import CompletionRequest, JsonFormat, Message, Reasoning, ToolCall
from stoker.dialects.ollama import (
    EmbedBody,
    GenerateBody,
    GenerateResponder,
    OllamaChatBody,
    OllamaChatResponder,
)
from stoker.dialects.ollama.context import decode_context, encode_context
from tests.support.dialects import for_text_model
from tests.support.replies import TEXT, any_blocks, call, json_like, reply_events, streamed

HELLO = [{"role": "user", "content": "Hello"}]


def chat(**body):
    return for_text_model(OllamaChatBody.parse({"messages": HELLO} | body).to_request())


def generate(**body):
    return GenerateBody.parse({"prompt": "Hello"} | body).to_request()


def lines(responder, events):
    return [json.loads(each) for each in streamed(responder, events).decode().splitlines()]


@pytest.mark.parametrize("ask", [chat, generate])
def test_options_are_obeyed_or_named(ask):
    sampling = {"temperature": 0.5, "top_k": 20, "top_p": 0.8, "min_p": 0.1, "typical_p": 0.9}
    others = {"repeat_penalty": 1.2, "seed": 0, "num_predict": 7.0, "stop": ["a"], "top_a": None}
    request = ask(options=sampling | others | {"num_ctx": 4096, "mirostat": 2}, shift=True, x=1)
    expected = sampling | {"repetition_penalty": 1.2, "seed": 0}
    assert request.options.sampling == expected
    assert (request.options.max_tokens, request.options.stop) == (7, ("a",))
    assert set(request.ignored) == {"num_ctx", "mirostat", "shift", "x"}


def test_what_a_request_that_only_loads_sets_besides_is_named():
    body = {
        "model": "m",
        "keep_alive": 5,
        "system": "a",
        "suffix": "",
        "options": {"seed": 0, "x": 1},
    }
    assert list(GenerateBody.parse(body).unused_in_loading()) == ["seed", "system", "x"]


def test_what_ollamas_own_client_leaves_blank_is_not_named():
    blanks = {"suffix": "", "system": "", "template": "", "options": None, "format": ""}
    assert generate(**blanks, images=[], context=[]).ignored == ()


@pytest.mark.parametrize(
    ("body", "phrase"),
    [
        ({"options": "hot"}, "options should be an object"),
        ({"options": {"temperature": "hot"}}, "temperature: .*number"),
        ({"options": {"num_predict": 1.5}}, "num_predict: .*integer"),
        ({"format": "xml"}, 'format: .*"json" or a JSON schema'),
        ({"keep_alive": "soon"}, 'keep_alive: .*"10m"'),
        ({"keep_alive": True}, "keep_alive"),
        ({"keep_alive": "nan"}, "keep_alive"),
        ({"top_logprobs": 21}, "top_logprobs"),
        ({"n": 2}, "n is not supported"),
        ({"images": ["AAAA"], "raw": True}, "images go through the model's chat template"),
        ({"template": "[INST] {{ .Prompt }}"}, 'template is in Go.*"raw": true'),
        ({"raw": True, "system": "Be brief."}, "A raw prompt takes no system"),
        ({"context": [1, 2, 3]}, "context is not one that Stoker gave"),
        ({"context": [2**24 + 1, -5]}, "context is not one that Stoker gave"),
    ],
)
def test_a_mistake_is_explained(body, phrase):
    with pytest.raises(InvalidRequestError, match=phrase):
        generate(**body)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        *[(0, 0), ("0", 0), ("0s", 0), (90, 90), ("90", 90), (0.5, 0.5)],
        *[("5m", 300), ("1h30m", 5400), ("1.5h", 5400), ("250ms", 0.25)],
        *[(-1, math.inf), ("-1", math.inf), ("-1m", math.inf)],
    ],
)
def test_keep_alive_is_read_as_people_write_it(written, seconds):
    assert EmbedBody.parse({"keep_alive": written}).keep_alive == seconds


def test_format_and_think():
    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    assert chat(format=schema).options.output_format == JsonFormat(schema)
    for anything in ("json", {}):
        assert chat(format=anything).options.output_format == JsonFormat({"type": "object"})
    assert [chat(think=each).reasoning for each in (None, False, "true", "low", "max")] == [
        *(Reasoning(), Reasoning(False), Reasoning(True)),
        *(Reasoning(effort="low"), Reasoning(effort="high")),
    ]


def test_a_history_keeps_its_thoughts_calls_and_results():
    called = {"function": {"index": 0, "name": "add", "arguments": {"a": 1}}}
    request = chat(
        messages=[
            {"role": "User", "content": "Sum?", "images": ["AAAA"]},
            {"role": "assistant", "thinking": "Hm.", "tool_calls": [called]},
            {"role": "tool", "tool_name": "add", "content": "1"},
        ]
    )
    assert request.messages[0].content.startswith("Sum?\n[An attachment was left out")
    assert request.messages[1:] == (
        Message("assistant", "", "Hm.", (ToolCall("", "add", '{"a": 1}'),)),
        Message("tool", "1", name="add"),
    )
    assert (request.ignored, request.ending) == (("messages[0].images",), "new_turn")
    assert chat(messages=[*HELLO, {"role": "assistant", "content": "Well"}]).ending == "continue"
    with pytest.raises(InvalidRequestError, match=r"messages\[0\].images .* only text"):
        chat(messages=[HELLO[0] | {"images": ["AAAA"]}])


@pytest.mark.parametrize("body", [{"raw": True}, {"template": "{{ .Prompt }}"}, {"suffix": "!"}])
def test_a_prompt_that_is_no_chat_runs_to_the_end_of_the_context(body):
    request = generate(**body, options={"num_predict": 0})
    assert isinstance(request, CompletionRequest)
    assert (request.options.max_tokens, request.default_max_tokens) == (None, None)
    assert request.suffix == body.get("suffix")


@given(st.lists(st.builds(Message, st.sampled_from(["user", "assistant"]), st.text()), min_size=1))
def test_a_context_holds_the_conversation_in_numbers_of_32_bits(messages):
    context = encode_context(messages)
    assert decode_context(context) == messages
    assert all(0 <= each < 2**31 for each in context)


def test_a_context_goes_on_under_a_new_system_prompt():
    first = generate(system="Old.")
    reply = GenerateResponder("m", first).whole(fold(reply_events((TEXT, ["Hi"]))))
    turns = (Message("user", "Hello"), Message("assistant", "Hi"), Message("user", "More"))
    for system, kept in [("", "Old."), ("New.", "New.")]:
        request = generate(prompt="More", context=reply["context"], system=system)
        assert request.messages == (Message("system", kept), *turns)


@given(any_blocks("one", "two"))
def test_a_stream_adds_up_to_the_whole_reply_and_the_client_reads_both(blocks):
    events = reply_events(*blocks)
    whole = ollama.ChatResponse(**OllamaChatResponder("MODEL:latest").whole(fold(events)))
    parts = [ollama.ChatResponse(**each) for each in lines(OllamaChatResponder("other"), events)]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    for key in ("content", "thinking"):
        assert "".join(part.message[key] or "" for part in parts if key in part.message) == (
            whole.message.get(key) or ""
        )
    calls = [each for part in parts for each in part.message.tool_calls or ()]
    assert calls == list(whole.message.tool_calls or ())
    assert len(calls) == sum(block.kind == "tool_call" for block, _ in blocks)
    assert (whole.model, parts[-1].model) == ("MODEL:latest", "model")
    for last in (whole, parts[-1]):
        assert (last.done_reason, last.prompt_eval_count, last.eval_count) == ("stop", 30, 9)
        assert last.eval_duration > 0


def test_a_call_that_was_cut_short_is_not_made():
    events = reply_events((call("add"), ['{"a": ']), reason="length")
    [last] = lines(OllamaChatResponder("m"), events)
    assert (last["done_reason"], "tool_calls" in last["message"]) == ("length", False)


def test_a_wait_and_a_failure_are_lines_too():
    responder = GenerateResponder("model")
    events = [*reply_events((TEXT, ["a"]))[:3], Failed(StokerError("Lost."))]
    assert lines(responder, events)[-1] == {"error": "Lost."}
    waiting = ollama.GenerateResponse(**json.loads(responder.keep_alive()))
    assert (waiting.response, waiting.done) == ("", False)


WORDS = (
    *(
        "messages",
        "role",
        "content",
        "tool",
        "user",
        "tool_calls",
        "function",
        "arguments",
        "tools",
    ),
    *("options", "format", "think", "keep_alive", "context", "images", "prompt", "input", "stop"),
)


@given(st.dictionaries(st.sampled_from(WORDS), json_like(*WORDS), max_size=3))
def test_garbage_is_refused_or_understood(garbage):
    for kind in (OllamaChatBody, GenerateBody, EmbedBody):
        with suppress(InvalidRequestError):
            body = kind.parse({"messages": HELLO, "prompt": "a", "input": "a"} | garbage)
            if getattr(body, "generates", False):
                assert body.to_request().options.n == 1
