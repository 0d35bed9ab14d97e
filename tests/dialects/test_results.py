"""A tool's result reaches the model whole, whichever API carries it."""

import json

import pytest

from tests.support.dialects import CHATS, for_text_model, translate

RESULTS = {
    "chat": lambda value: {"messages": [{"role": "tool", "content": value}]},
    "responses": lambda value: {"input": [{"type": "function_call_output", "output": value}]},
    "messages": lambda value: {
        "messages": [{"content": [{"type": "tool_result", "content": value}]}]
    },
}


def text_of(api, value):
    [message] = for_text_model(translate(api, **RESULTS[api](value))).messages
    return message.content


@pytest.mark.parametrize("api", CHATS)
@pytest.mark.parametrize(
    "data",
    [
        [{"city": "Tromsø"}],
        {"city": "Oslo", "rain": None},
        {"type": "city", "name": "Oslo"},
        [{"type": "file", "name": "a.txt"}],
        [{"text": "Hello", "author": "Ada"}],
        ["a", "b"],
        [[1, 2], None],
        [],
        0,
        False,
    ],
    ids=json.dumps,
)
def test_data_is_json(api, data):
    assert text_of(api, data) == json.dumps(data, ensure_ascii=False)


@pytest.mark.parametrize("api", CHATS)
def test_parts_stay_parts_beside_data(api):
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    text, picture, data = text_of(api, [{"type": "text", "text": "Hi"}, image, {"a": 1}]).split(
        "\n"
    )
    assert (text, data) == ("Hi", '{"a": 1}')
    assert "left out" in picture


def test_data_in_a_users_message_is_json_too():
    [message] = translate("chat", messages=[{"content": [{"city": "Oslo"}]}]).messages
    assert message.content == '[{"city": "Oslo"}]'


@pytest.mark.parametrize(
    "part",
    [
        {"type": "resource", "resource": {"blob": "QUJD"}},
        {"type": "image", "base64": "QUJD", "mime_type": "image/png"},
        {"type": "media", "data": "QUJD", "mediaType": "image/png"},
    ],
)
def test_an_attachments_bytes_never_reach_the_prompt(part):
    assert text_of("chat", [part]).startswith("[An attachment was left out")
