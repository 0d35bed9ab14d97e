"""Anthropic's Messages, to the core's request and back from its events."""

import json
from contextlib import suppress

import anthropic
import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.core.errors import InvalidRequestError, WorkerLostError
from stoker.core.events import Failed, fold
from stoker.core.requests import JsonFormat, Message, Options, Reasoning, ToolCall, ToolChoice
from stoker.dialects.messages import MessagesBody, MessagesResponder
from tests.support.agents import FILE, claude_code_request
from tests.support.dialects import for_text_model
from tests.support.replies import (
    REASONING,
    TEXT,
    any_blocks,
    call,
    json_like,
    named_events,
    reply_events,
    streamed,
)

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
READ = {"name": "read", "input_schema": FILE}
LATER = {"name": "later", "input_schema": FILE, "defer_loading": True}
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def result(content, **fields):
    return {"type": "tool_result", "tool_use_id": "a", "content": content, **fields}


def request(*messages, **body):
    body = {"messages": list(messages) or [user("Hi")]} | body
    return for_text_model(MessagesBody.parse(body).to_request())


def test_what_claude_code_sends_becomes_one_conversation():
    chat = request(**claude_code_request())
    assert chat.messages == (
        Message("system", "You fix programs.\nBe brief."),
        Message("user", "Tidy the note."),
        Message("system", "It is May."),
        Message("assistant", "", "Look first.", (ToolCall("c1", "Read", '{"path": "note.txt"}'),)),
        Message("tool", "A kettle.", tool_call_id="c1"),
    )
    assert [tool.name for tool in chat.tools] == ["Read"]
    assert (chat.reasoning, chat.ending) == (Reasoning(effort="high"), "new_turn")
    assert set(chat.ignored) == {
        *("metadata", "context_management", "thinking.display", "messages.content.cache_control"),
        *("system.cache_control", "system.x-anthropic-billing-header"),
    }


def test_the_billing_line_is_dropped_only_from_the_head_of_the_system_prompt():
    line = "x-anthropic-billing-header: cch=1;"
    chat = request(user(line), system=f"{line}\nBe brief.\n{line}")
    assert chat.messages == (Message("system", f"Be brief.\n{line}"), Message("user", line))


def test_settings_reach_the_request():
    chat = request(
        max_tokens=7,
        temperature="0.5",
        top_k=0,
        top_p=None,
        stop_sequences=["END", ""],
        thinking={"type": "enabled", "budget_tokens": 5},
        output_config={"format": {"type": "json_schema", "schema": FILE}},
    )
    sampling, schema = {"temperature": 0.5, "top_k": None}, JsonFormat(FILE, strict=True)
    assert chat.options == Options(sampling, 7, ("END",), output_format=schema)
    assert (chat.reasoning, chat.ignored) == (Reasoning(enabled=True, budget=5), ())


@pytest.mark.parametrize(
    ("last", "ending", "count"),
    [
        (assistant("It is"), "continue", 2),
        (assistant(""), "new_turn", 1),
        (assistant({"type": "tool_use", "id": "a", "name": "read"}), "new_turn", 2),
    ],
)
def test_a_last_assistant_turn_is_continued_if_it_is_a_beginning(last, ending, count):
    chat = request(user("Hi"), last)
    assert (chat.ending, len(chat.messages)) == (ending, count)


def test_results_come_first_and_what_is_left_out_of_history_is_named():
    note = {"type": "document", "title": "Note", "source": {"type": "text", "data": "Tea."}}
    chat = request(
        user(IMAGE),
        assistant({"type": "redacted_thinking", "data": "x"}, "Looking."),
        user(note, result([IMAGE]), result("No such file", is_error=True), result({"size": 3})),
    )
    question, answer, picture, *rest = (message.content for message in chat.messages)
    assert "left out" in question
    assert "left out" in picture
    assert [answer, *rest] == ["Looking.", "Error: No such file", '{"size": 3}', "Note\nTea."]
    assert set(chat.ignored) >= {
        *("messages[0].content[0]", "messages[1].content[0]"),
        "messages[2].content[1].content[0]",
    }


def compaction(summary, **fields):
    return {"type": "compaction", "content": summary, **fields}


def test_a_compaction_block_stands_for_all_before_it():
    removal = {"type": "tool_removal", "tool": {"name": "read"}}
    chat = request(
        user("Old"),
        assistant(compaction("Older")),
        user("Old too"),
        assistant("Old as well", compaction("We like tea.", tool_changes=[removal]), "Yes."),
        user(compaction(None), "And now?"),
        system="Be brief.",
        tools=[READ],
    )
    system, summary, *rest = chat.messages
    assert (system.content, summary.role) == ("Be brief.", "user")
    assert summary.content.endswith("\n\nWe like tea.")
    assert rest == [Message("assistant", "Yes."), Message("user", "And now?")]
    assert (chat.tools, chat.ignored) == ((), ())


def test_a_conversation_that_ends_in_its_summary_gets_a_new_turn():
    chat = request(user("Old"), assistant(compaction("We like tea.")))
    assert ([message.role for message in chat.messages], chat.ending) == (["user"], "new_turn")


def test_a_system_turn_may_last_only_until_the_user_speaks_again():
    note = {"role": "system", "content": "Hurry.", "clear_at": "next_user_message"}
    assert request(user("Hi"), note).messages[-1] == Message("system", "Hurry.")
    later = request(user("Hi"), note, assistant("Yes?"), user("Again"))
    assert [message.content for message in later.messages] == ["Hi", "Yes?", "Again"]


def change(kind, **tool):
    return {"role": "system", "content": [{"type": kind, "tool": tool}]}


@pytest.mark.parametrize(
    ("turn", "more", "offered"),
    [
        (user("Hi"), [SEARCH], ["read"]),
        (user("Hi"), [{"type": "tool_search_tool_regex", "name": "search"}], ["read", "later"]),
        (user(result([{"type": "tool_reference", "tool_name": "later"}])), [], ["read", "later"]),
        (change("tool_addition", name="later"), [], ["read", "later"]),
        (change("tool_addition", definition={"name": "new"}), [], ["read", "new"]),
        (change("tool_removal", name="read"), [], []),
    ],
)
def test_the_conversation_decides_which_tools_are_offered(turn, more, offered):
    chat = request(user("Hi"), turn, tools=[READ, LATER, *more])
    assert [tool.name for tool in chat.tools] == offered
    assert chat.ignored == tuple(f"tools.{tool['type']}" for tool in more)


@pytest.mark.parametrize(
    ("wanted", "choice"),
    [
        ({"type": "none"}, ToolChoice("none")),
        ({"type": "any", "disable_parallel_tool_use": True}, ToolChoice("required", None, False)),
        ({"type": "tool", "name": "later"}, ToolChoice("required", ("later",), False)),
    ],
)
def test_tool_choice(wanted, choice):
    assert request(tools=[READ, LATER], tool_choice=wanted).tool_choice == choice


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"messages": [user(IMAGE)]}, r"messages\[0\].content\[0\].*reads only text"),
        ({"messages": [user(IMAGE), assistant("It shows")]}, "reads only text"),
        ({"messages": [user({"type": "document", "source": {"type": "file"}})]}, "'document'"),
        ({"messages": [assistant()]}, "no content"),
        ({"tools": [SEARCH], "tool_choice": {"type": "tool", "name": "web_search"}}, "built-in"),
        ({"tools": [READ], "tool_choice": {"type": "tool", "name": "other"}}, "'other'"),
        ({"tools": [{"type": "function", "function": READ}]}, "needs a name"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(body, words):
    with pytest.raises(InvalidRequestError, match=words):
        request(**body)


FIELDS = ("text", "content", "source", "input", "tool", "name", "definition", "data")
KINDS = ("text", "document", "search_result", "tool_use", "tool_result", "tool_addition")
ANY_BLOCK = st.builds(
    lambda kind, fields: fields | {"type": kind},
    st.sampled_from(KINDS),
    st.dictionaries(st.sampled_from(FIELDS), json_like("type", *FIELDS), max_size=2),
)


@given(st.sampled_from([user, assistant]), st.lists(ANY_BLOCK, max_size=2))
def test_garbage_is_read_or_refused(speaker, blocks):
    with suppress(InvalidRequestError):
        chat = request(speaker(*blocks))
        assert all(isinstance(message.content, str) for message in chat.messages)


def read_with_sdk(raw):
    headers = {"content-type": "text/event-stream"}
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=raw))
    http = httpx2.Client(transport=transport)
    with (
        anthropic.Anthropic(api_key="-", base_url="http://127.0.0.1", http_client=http) as client,
        client.messages.stream(model="model", max_tokens=1, messages=[]) as stream,
    ):
        return stream.get_final_message()


@settings(max_examples=40)
@given(any_blocks("read"), st.integers(0, 12))
def test_the_sdk_adds_a_stream_up_to_the_whole_message_even_if_it_is_cut_off(blocks, kept):
    blocks[-1:] = [(block, pieces[: kept + 1]) for block, pieces in blocks[-1:]]
    source, writer = reply_events(*blocks), MessagesResponder(Options())
    whole = anthropic.types.Message.model_validate(writer.whole(fold(source)))
    message = read_with_sdk(writer.keep_alive() + streamed(writer, source))
    assert message.model_dump(exclude_none=True) == whole.model_dump(exclude_none=True)


def test_events_come_in_anthropics_order_with_exact_usage():
    source = reply_events((REASONING, ["Hm."]), (call("read"), ["{", "}"]), reason="tool_calls")
    events = named_events(streamed(MessagesResponder(Options()), source))
    order = """
        message_start content_block_start thinking_delta signature_delta content_block_stop
        content_block_start input_json_delta input_json_delta content_block_stop
        message_delta message_stop
    """
    assert [each.get("delta", {}).get("type", each["type"]) for each in events] == order.split()
    usage = events[-2]["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (14, 16)
    assert usage["output_tokens"] == 9


@pytest.mark.parametrize(
    ("reason", "stop_string", "max_tokens", "expected"),
    [
        ("stop", None, 9, ("end_turn", None)),
        ("stop", "END", 9, ("stop_sequence", "END")),
        ("stop", "\nUser:", 9, ("end_turn", None)),
        ("tool_calls", None, 9, ("tool_use", None)),
        ("length", None, 9, ("max_tokens", None)),
        ("length", None, 10, ("model_context_window_exceeded", None)),
    ],
)
def test_stop_reason(reason, stop_string, max_tokens, expected):
    source = reply_events((TEXT, ["Hi"]), reason=reason, stop_string=stop_string)
    writer = MessagesResponder(Options(max_tokens=max_tokens, stop=("END",)))
    for stop in writer.whole(fold(source)), named_events(streamed(writer, source))[-2]["delta"]:
        assert (stop["stop_reason"], stop["stop_sequence"]) == expected


@pytest.mark.parametrize("arguments", ["", "[1]", "not json", '{"size": 1e999}'])
def test_a_calls_input_is_always_a_json_object(arguments):
    message = MessagesResponder(Options()).whole(fold(reply_events((call("read"), [arguments]))))
    assert json.dumps(message["content"][0]["input"], allow_nan=False).startswith("{")


def test_a_failure_in_mid_stream_raises_in_the_sdk():
    source = [*reply_events((TEXT, ["Hi"]))[:3], Failed(WorkerLostError("It died."))]
    with pytest.raises(anthropic.APIStatusError, match="It died"):
        read_with_sdk(streamed(MessagesResponder(Options()), source))
