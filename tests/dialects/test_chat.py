"""Chat and completions, to the core's request and back from its events."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.core.errors import InvalidRequestError
from stoker.core.events import Delta, TokenLogprob, fold
from stoker.core.requests import ToolCall, ToolChoice
from stoker.dialects.chat import ChatBody, ChatResponder
from stoker.dialects.completions import CompletionBody, CompletionResponder
from stoker.dialects.custom_tools import InputDecoder
from tests.support.agents import PATCH_GRAMMAR
from tests.support.dialects import translate
from tests.support.reference import validate_openai
from tests.support.replies import TEXT, call, in_pieces, reply_events, streamed

READ = {"type": "function", "function": {"name": "read"}}
PATCH = {"type": "custom", "custom": {"name": "patch"}}


def test_a_custom_tool_is_the_same_function_as_in_responses():
    grammar = {"syntax": "lark", "definition": PATCH_GRAMMAR}
    custom = {"name": "patch", "format": {"type": "grammar", "grammar": grammar}}
    chat = translate("chat", tools=[{"type": "custom", "custom": custom}])
    flat = {"type": "custom", "name": "patch", "format": {"type": "grammar"} | grammar}
    assert chat.tools == translate("responses", tools=[flat]).tools
    assert PATCH_GRAMMAR in chat.tools[0].parameters["properties"]["input"]["description"]
    assert chat.ignored == ("tools.custom.format",)


def test_a_custom_tool_is_chosen_like_a_function():
    def choice(wanted):
        return translate("chat", tools=[READ, PATCH], tool_choice=wanted).tool_choice

    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [PATCH, READ]}}
    assert choice(PATCH) == ToolChoice("required", ("patch",), parallel=False)
    assert choice(allowed) == ToolChoice("auto", ("patch", "read"))


def test_a_function_and_a_custom_tool_cannot_share_a_name():
    with pytest.raises(InvalidRequestError, match="both called 'read'"):
        translate("chat", tools=[READ, {"type": "custom", "custom": {"name": "read"}}])


def test_a_custom_call_whole_streamed_and_sent_back():
    source = reply_events(
        (call("patch"), ['{"input": "a\\', 'nb"}']), (call("read"), ["{}"]), reason="tool_calls"
    )
    writer = ChatResponder(ChatBody.parse({"messages": [{}], "tools": [READ, PATCH]}))
    reply = writer.whole(fold(source))
    message = reply["choices"][0]["message"]
    custom = {"id": "call_patch", "type": "custom", "custom": {"name": "patch", "input": "a\nb"}}
    assert message["tool_calls"][0] == custom

    *frames, _ = streamed(writer, source).decode().split("data: ")[1:]
    deltas = [json.loads(frame)["choices"][0]["delta"] for frame in frames]
    assert [each["tool_calls"][0] for each in deltas[1:4]] == [
        custom | {"index": 0, "custom": {"name": "patch", "input": ""}},
        {"index": 0, "custom": {"input": "a"}},
        {"index": 0, "custom": {"input": "\nb"}},
    ]

    again = translate("chat", messages=[message])
    assert again.messages[0].tool_calls == (
        ToolCall("call_patch", "patch", '{"input": "a\\nb"}'),
        ToolCall("call_read", "read", "{}"),
    )
    assert again.ignored == ()
    validate_openai(reply, "CreateChatCompletionResponse")


@settings(max_examples=60)
@given(st.text('a"\\\n é🦩u'), st.booleans(), st.data())
def test_a_custom_calls_text_is_the_same_however_its_arguments_are_cut(text, escaped, data):
    pieces = data.draw(in_pieces(st.just(json.dumps({"input": text}, ensure_ascii=escaped))))
    decoder = InputDecoder()
    assert "".join(map(decoder.feed, pieces)) == text


def test_writing_a_whole_completion_changes_nothing():
    source = reply_events((TEXT, ["Hi"]))
    source[2] = Delta(0, "Hi", (TokenLogprob(b"Hi", -1.0),))
    writer = CompletionResponder(CompletionBody.parse({"prompt": "a", "logprobs": 0}))
    assert writer.whole(fold(source)) == writer.whole(fold(source))
