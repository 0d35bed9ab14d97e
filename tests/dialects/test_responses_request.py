"""From a Responses body to the core's request."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import JsonFormat, Message, Reasoning, ToolCall, ToolChoice
from stoker.dialects.responses import PageQuery, ResponsesBody, item_page
from tests.support.agents import FILE, PATCH_GRAMMAR, codex_request
from tests.support.dialects import for_text_model
from tests.support.reference import validate_openai
from tests.support.replies import json_like

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}
READ = {"type": "function", "name": "read", "parameters": FILE}
FILES = {"type": "namespace", "name": "files", "tools": [{"name": "copy"}, {"name": "move"}]}


def turn(**body):
    return ResponsesBody.parse({"input": "Hi"} | body).to_turn([], {})


def request(**body):
    return for_text_model(turn(**body).request)


def test_what_codex_sends_becomes_one_conversation():
    chat = request(**codex_request())
    calls = (
        ToolCall("call_1", "files__read", '{"path": "note.txt"}'),
        ToolCall("call_2", "patch", '{"input": "BEGINaEND"}'),
    )
    assert chat.messages == (
        Message("system", "You fix programs."),
        Message("system", "No skills are installed.\nFiles are read-only."),
        Message("user", "<cwd>/project</cwd>\nTidy the note."),
        Message("assistant", reasoning="Look first.", tool_calls=calls),
        Message("tool", "A blue kettle.", tool_call_id="call_1"),
        Message("tool", "Done.", tool_call_id="call_2"),
    )
    read, patch, namespaced = chat.tools
    assert (read.name, patch.name, namespaced.name) == ("read", "patch", "files__read")
    assert PATCH_GRAMMAR in patch.parameters["properties"]["input"]["description"]
    assert "On disk." in namespaced.description
    assert set(chat.ignored) == {
        *("prompt_cache_key", "client_metadata", "text.verbosity", "reasoning.summary"),
        *("tools.format", "tools.tool_search", "tools.web_search"),
        "include.reasoning.encrypted_content",
    }


def test_settings_reach_the_request():
    chat = request(
        instructions="Be brief.",
        temperature="0.5",
        top_p=None,
        max_output_tokens=7,
        include=["message.output_text.logprobs"],
        reasoning={"effort": "none"},
        text={"format": {"type": "json_schema", "name": "file", "schema": FILE, "strict": True}},
    )
    assert chat.messages == (Message("system", "Be brief."), Message("user", "Hi"))
    assert chat.options.sampling == {"temperature": 0.5}
    assert (chat.options.max_tokens, chat.options.logprobs) == (7, 0)
    assert chat.options.output_format == JsonFormat(FILE, strict=True)
    assert chat.reasoning == Reasoning(enabled=False)
    assert chat.ignored == ()


def allowed(mode, *tools):
    return {"type": "allowed_tools", "mode": mode, "tools": list(tools)}


@pytest.mark.parametrize(
    ("wanted", "choice"),
    [
        ("required", ToolChoice("required")),
        ({"type": "function", "name": "read"}, ToolChoice("required", ("read",), False)),
        ({"type": "function", "name": "copy"}, ToolChoice("required", ("files__copy",), False)),
        (allowed("auto", {"name": "read"}, {"type": "web_search"}), ToolChoice("auto", ("read",))),
        (allowed("auto", {"type": "web_search"}), ToolChoice("none")),
        (
            allowed("required", {"type": "namespace", "name": "files"}),
            ToolChoice("required", ("files__copy", "files__move")),
        ),
    ],
)
def test_tool_choice(wanted, choice):
    assert request(tools=[READ, FILES], tool_choice=wanted).tool_choice == choice


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({"conversation": "conv_1"}, "conversation", "previous_response_id"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt", "stored prompt"),
        ({"input": []}, "input", "no message"),
        ({"input": [{"content": [IMAGE]}]}, "input[0].content[0]", "reads only text"),
        (
            {"input": [{"content": [{"type": "input_file", "file_id": "file_1"}]}]},
            "input[0].content[0]",
            "input_file",
        ),
        ({"input": [{"role": "robot", "content": "Hi"}]}, "input[0].role", "assistant"),
        ({"tool_choice": {"type": "web_search_preview"}}, "tool_choice", "web_search_preview"),
        ({"tool_choice": allowed("required", {"type": "mcp"})}, "tool_choice", "mcp"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice", "no tools"),
        ({"tools": [READ], "tool_choice": {"name": "other"}}, "tool_choice", "'other'"),
        ({"tools": [{"type": "function", "function": READ}]}, "tools[0]", "beside its type"),
        ({"tools": [FILES, {"name": "files__copy"}]}, "tools", "files__copy"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "schema"),
        (
            {"input": [{"type": "compaction", "encrypted_content": "a"}, "Hi"]},
            "input[0]",
            "summary",
        ),
        ({"input": ["Hi", {"type": "compaction_trigger"}]}, "input[1]", "compaction"),
        ({"input": [{"type": "configuration_update", "text": {}}]}, "input[0]", "text.format"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(body, param, words):
    with pytest.raises(InvalidRequestError, match=words) as refusal:
        request(**body)
    assert refusal.value.param == param


def test_a_flawed_history_is_repaired_and_the_repairs_are_named():
    chat = request(
        truncation="auto",
        input=[
            {"role": "user", "content": [IMAGE]},
            {"type": "web_search_call", "status": "completed"},
            {"type": "reasoning", "summary": []},
            {"id": "msg_long_gone"},
            {"type": "function_call", "call_id": "a", "name": "read", "arguments": {"path": "é"}},
            {"role": "assistant", "content": "Reading."},
            {"type": "function_call_output", "call_id": "a", "output": [IMAGE]},
            {"type": "function_call_output", "call_id": "b", "output": [{"size": 3}]},
        ],
    )
    question, answer, picture, sizes = chat.messages
    assert "left out" in question.content
    assert "left out" in picture.content
    assert answer == Message("assistant", "Reading.", "", (ToolCall("a", "read", '{"path": "é"}'),))
    assert sizes.content == '[{"size": 3}]'
    assert chat.ignored == (
        *("truncation", "input[1]", "input[2]", "input[3]"),
        *("input[0].content[0]", "input[6].output[0]"),
    )


def test_tools_added_by_an_item_stay_for_later_turns():
    first = turn(input=[{"type": "additional_tools", "role": "developer", "tools": [READ]}, "Hi"])
    later = ResponsesBody.parse({"input": "Again"}).to_turn(first.items, {}).request
    assert [tool.name for tool in later.tools] == ["read"]
    assert later.messages == (Message("user", "Hi"), Message("user", "Again"))


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_pages_list_each_item_once_even_when_ids_repeat(order):
    twice = [{"id": "same", "role": "assistant", "content": "Yes."}] * 2
    items = turn(input=[*codex_request()["input"], *twice, "Hi", "Hi"]).items
    listed, page = [], {"last_id": "", "has_more": True}
    while page["has_more"]:
        page = item_page(items, PageQuery(limit=5, order=order, after=page["last_id"]))
        validate_openai(page, "ResponseItemList")
        listed += page["data"]
    assert len({item["id"] for item in listed}) == len(items)
    in_order = listed if order == "asc" else listed[::-1]
    assert [item | {"id": ""} for item in in_order] == [item | {"id": ""} for item in items]


FIELDS = ("role", "content", "output", "summary", "arguments", "input", "tools", "name", "id")
KINDS = (
    *("message", "reasoning", "function_call", "custom_tool_call", "function_call_output"),
    *("additional_tools", "item_reference", "function", "custom", "namespace", "allowed_tools"),
)
ANYTHING = st.builds(
    lambda kind, fields: fields | {"type": kind},
    st.sampled_from(KINDS),
    st.dictionaries(st.sampled_from(FIELDS), json_like("type", "text", *FIELDS), max_size=2),
)


@given(st.lists(ANYTHING, max_size=2), st.lists(ANYTHING, max_size=1), st.none() | ANYTHING)
def test_garbage_is_read_or_refused(items, tools, choice):
    with suppress(InvalidRequestError):
        chat = request(input=items, tools=tools, tool_choice=choice)
        assert all(isinstance(message.content, str) for message in chat.messages)
