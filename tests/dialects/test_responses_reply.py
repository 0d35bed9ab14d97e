"""From the core's events to a response and its stream."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.core.errors import WorkerLostError
from stoker.core.events import Delta, Failed, TokenLogprob, fold
from stoker.core.requests import Message, ToolCall
from stoker.core.sampling import Sampling
from stoker.dialects.responses import ResponsesBody, ResponsesResponder
from tests.support.agents import codex_request
from tests.support.reference import validate_response, validate_response_event
from tests.support.replies import (
    REASONING,
    TEXT,
    any_blocks,
    call,
    named_events,
    reply_events,
    streamed,
)

EVERY_KIND = [
    (REASONING, ["Hm."]),
    (TEXT, ["On ", "it."]),
    (call("files__read"), ['{"path": ', '"note.txt"}']),
    (call("patch"), ['{"input": "a\\', 'nb"}']),
]


def responder(**body):
    return ResponsesResponder(ResponsesBody.parse(codex_request() | body).to_turn([], {}))


def run(events, **body):
    return named_events(streamed(responder(**body), events))


def text_of(item):
    return (
        item["content"][0]["text"]
        if "content" in item
        else item.get("input", item.get("arguments"))
    )


def test_the_events_come_in_openais_order_and_fit_both_specifications():
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "read"}]}
    text = {"format": {"type": "json_schema", "schema": {}}}
    events = run(reply_events(*EVERY_KIND, reason="tool_calls"), tool_choice=choice, text=text)
    order = """
        created in_progress
        output_item.added content_part.added reasoning_text.delta
        reasoning_text.done content_part.done output_item.done
        output_item.added content_part.added output_text.delta output_text.delta
        output_text.done content_part.done output_item.done
        output_item.added function_call_arguments.delta function_call_arguments.delta
        function_call_arguments.done output_item.done
        output_item.added custom_tool_call_input.delta custom_tool_call_input.delta
        custom_tool_call_input.done output_item.done
        completed
    """
    assert [event["type"].removeprefix("response.") for event in events] == order.split()
    for event in events:
        validate_response_event(event)
    response = events[-1]["response"]
    *_, function, custom = response["output"]
    assert (function["namespace"], function["name"]) == ("files", "read")
    assert (custom["type"], custom["input"]) == ("custom_tool_call", "a\nb")
    usage = response["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["total_tokens"]) == (30, 9, 39)
    assert usage["input_tokens_details"]["cached_tokens"] == 16
    assert usage["output_tokens_details"]["reasoning_tokens"] == 2


@settings(max_examples=60)
@given(any_blocks("read", "patch"), st.sampled_from(["stop", "length", "tool_calls"]))
def test_a_stream_adds_up_to_the_whole_response(blocks, reason):
    source, writer = reply_events(*blocks, reason=reason), responder()
    events = named_events(streamed(writer, source))
    response = writer.whole(fold(source))
    assert events[-1]["response"] == response
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    for index, (item, (block, pieces)) in enumerate(zip(response["output"], blocks, strict=True)):
        added, *within, done = (each for each in events if each.get("output_index") == index)
        assert {added["item"]["id"], *(each["item_id"] for each in within)} == {item["id"]}
        assert done["item"] == item
        written = "".join(pieces)
        expected = json.loads(written)["input"] if block.name == "patch" else written
        assert "".join(each.get("delta", "") for each in within) == text_of(item) == expected


def test_a_whole_response_depends_on_the_reply_alone():
    source = reply_events(EVERY_KIND[1])
    source[0] = replace(source[0], sampling=Sampling(0.6, 0.9, presence_penalty=0.5))
    source[-1] = replace(source[-1], at=1234.5)
    response = responder().whole(fold(source))
    names = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "completed_at")
    assert [response[name] for name in names] == [0.6, 0.9, 0.5, 0, 1234]


def test_output_sent_back_as_input_is_the_same_turn_and_nothing_is_ignored():
    output = responder().whole(fold(reply_events(*EVERY_KIND)))["output"]
    request = ResponsesBody.parse({"input": output}).to_turn([], {}).request
    calls = (
        ToolCall("call_files__read", "files__read", '{"path": "note.txt"}'),
        ToolCall("call_patch", "patch", '{"input": "a\\nb"}'),
    )
    assert request.messages == (Message("assistant", "On it.", "Hm.", calls),)
    assert request.ignored == ()


def test_only_the_item_that_was_cut_off_is_incomplete():
    last = run(reply_events(*EVERY_KIND[:2], reason="length"))[-1]
    validate_response_event(last)
    assert last["type"] == "response.incomplete"
    assert last["response"]["incomplete_details"] == {"reason": "max_output_tokens"}
    assert [item["status"] for item in last["response"]["output"]] == ["completed", "incomplete"]


def test_a_failure_ends_the_stream_and_half_a_call_is_never_done():
    events = run([*reply_events(EVERY_KIND[2])[:3], Failed(WorkerLostError("It died."))])
    validate_response_event(events[-1])
    assert events[-1]["type"] == "response.failed"
    assert events[-1]["response"]["error"] == {"code": "server_error", "message": "It died."}
    assert not [event for event in events if event["type"].endswith(".done")]


def test_keeping_alive_is_a_numbered_event():
    writer, (started, *rest) = responder(), reply_events(EVERY_KIND[1])
    events = named_events(
        streamed(writer, [started]) + writer.keep_alive() + streamed(writer, rest)
    )
    assert events[2]["type"] == "response.in_progress"
    validate_response_event(events[2])
    assert [event["sequence_number"] for event in events] == list(range(len(events)))


@pytest.mark.parametrize("stream", [False, True])
def test_a_message_has_the_logprobs_of_its_own_tokens(stream):
    source = [
        Delta(0, each.text, (TokenLogprob(each.text.encode(), -1.0, ((b"\xff", -2.0),)),))
        if isinstance(each, Delta)
        else each
        for each in reply_events(*EVERY_KIND[:2])
    ]
    response = run(source)[-1]["response"] if stream else responder().whole(fold(source))
    validate_response(response)
    scores = response["output"][1]["content"][0]["logprobs"]
    assert [each["token"] for each in scores] == ["On ", "it."]
    assert scores[0]["top_logprobs"][0]["bytes"] == [255]
