"""Anthropic's Messages through its SDK, on a real server."""

from typing import Literal

import anthropic
import pydantic
import pytest

from tests.support.agents import FILE, claude_code_request
from tests.support.replies import named_events

MESSAGES = "/v1/messages"
HELLO = [{"role": "user", "content": "Hello!"}]
TOOLS = [{"name": "read", "description": "Reads a file.", "input_schema": FILE}]
whole_and_streamed = pytest.mark.parametrize("stream", [False, True])


def connect(server):
    return anthropic.Anthropic(base_url=server.url, api_key="unused", max_retries=0)


def create(server, *, stream=False, **body):
    body = {
        "model": "",
        "max_tokens": 8,
        "messages": HELLO,
        "extra_body": {"temperature": 0},
    } | body
    with connect(server) as client:
        if not stream:
            return client.messages.create(**body)
        with client.messages.stream(**body) as events:
            return events.get_final_message()


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def test_a_stream_and_a_whole_message_agree_and_cache_reads_are_counted_apart(tiny):
    system = "Count the cached tokens. " * 20
    whole, streamed = create(tiny, system=system), create(tiny, system=system, stream=True)
    assert whole.content[0].text == streamed.content[0].text
    assert (streamed.stop_reason, streamed.usage.output_tokens) == ("max_tokens", 8)
    assert streamed.usage.input_tokens < streamed.usage.cache_read_input_tokens
    assert prompt_tokens(whole) == prompt_tokens(streamed)


@whole_and_streamed
def test_a_last_assistant_turn_is_continued_up_to_a_stop_sequence(smol, stream):
    messages = [
        {"role": "user", "content": "Count to nine."},
        {"role": "assistant", "content": "1, 2, 3,"},
    ]
    message = create(smol, messages=messages, stop_sequences=[", 6"], max_tokens=20, stream=stream)
    assert message.content[0].text == " 4, 5"
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", ", 6")


@whole_and_streamed
def test_a_tool_loop(tiny, stream):
    choice = {"type": "tool", "name": "read"}
    first = create(tiny, tools=TOOLS, tool_choice=choice, max_tokens=100, stream=stream)
    [use] = first.content
    assert (first.stop_reason, use.name, use.input) == ("tool_use", "read", {"path": "note.txt"})

    def answer(content):
        result = {"type": "tool_result", "tool_use_id": use.id, "content": content}
        turns = [
            {"role": "assistant", "content": first.content},
            {"role": "user", "content": [result]},
        ]
        return create(tiny, messages=HELLO + turns, tools=TOOLS, stream=stream)

    short, long = answer("tea"), answer("tea tea tea")
    assert short.content[0].text
    assert prompt_tokens(first) < prompt_tokens(short) == prompt_tokens(long) - 2


def test_the_sdk_parses_structured_output(tiny):
    class Drink(pydantic.BaseModel):
        kind: Literal["tea", "coffee"]

    with connect(tiny) as client:
        message = client.messages.parse(
            model="tiny", max_tokens=100, messages=HELLO, output_format=Drink
        )
    assert message.stop_reason == "end_turn"
    assert message.parsed_output.kind in ("tea", "coffee")


@whole_and_streamed
def test_the_sdks_thread_sends_its_whole_conversation_when_told_that_none_is_kept(tiny, stream):
    with connect(tiny) as client:
        thread = client.beta.messages.thread(model="tiny", max_tokens=2, system="Be brief.")

        def send(text):
            if not stream:
                return thread.send({"role": "user", "content": text})
            with thread.stream({"role": "user", "content": text}) as events:
                return events.get_final_message()

        first, second = send("Hello!"), send("Again")
    turns = [{"role": "assistant", "content": first.content[0].text}, {"content": "Again"}]
    count = tiny.ask(f"{MESSAGES}/count_tokens", system="Be brief.", messages=HELLO + turns)
    assert prompt_tokens(second) == count["input_tokens"]


def test_counting_is_exact(tiny):
    body = {"model": "tiny", "system": "Be brief.", "messages": HELLO, "tools": TOOLS}
    with connect(tiny) as client:
        assert client.messages.count_tokens(**body).input_tokens == prompt_tokens(
            create(tiny, **body)
        )


def test_claude_codes_billing_line_does_not_defeat_the_cache(tiny):
    for build in "111", "222":
        response = tiny.post(
            f"{MESSAGES}?beta=true", **claude_code_request(build) | {"max_tokens": 1}
        )
        assert response.status_code == 200, response.text
    usage = named_events(response.content)[-2]["usage"]
    assert usage["input_tokens"] == 1
    ignored = response.headers["stoker-ignored"].split(", ")
    assert {"context_management", "output_config.effort"} <= set(ignored)


def test_the_end_of_the_context(tiny):
    def ask(words, **body):
        return create(tiny, messages=[{"role": "user", "content": " tea" * words}], **body)

    spare = 2048 - prompt_tokens(ask(10)) + 10
    assert ask(spare - 1).stop_reason == "model_context_window_exceeded"
    too_long = "prompt is too long: 2048 tokens > 2047 maximum"
    with pytest.raises(anthropic.BadRequestError, match=too_long):
        ask(spare, stream=True)


@pytest.mark.parametrize(
    ("method", "path", "content", "status", "kind"),
    [
        ("POST", MESSAGES, "{", 400, "invalid_request_error"),
        ("POST", "/api/v1/messages/count_tokens", "{}", 400, "invalid_request_error"),
        ("POST", "/messages", '{"model": "x", "messages": [{}]}', 404, "not_found_error"),
        ("GET", MESSAGES, None, 405, "invalid_request_error"),
    ],
)
def test_errors_come_in_anthropics_envelope(tiny, method, path, content, status, kind):
    response = tiny.http.request(method, path, content=content)
    body = response.json()
    assert (response.status_code, body["type"], body["error"]["type"]) == (status, "error", kind)


def test_anthropics_sdk_gets_its_envelope_on_other_routes_too(tiny):
    with connect(tiny) as client, pytest.raises(anthropic.NotFoundError) as refusal:
        client.models.retrieve("other")
    assert refusal.value.body["error"]["type"] == "not_found_error"
