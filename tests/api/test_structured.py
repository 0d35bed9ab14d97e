import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import openai
import pytest
from pydantic import BaseModel, Field

from tests.support.reference import reference_dir

TASK = "Extract the name, age and city as JSON: Ada Lovelace, 36, lives in London."
ADA = [{"role": "user", "content": TASK}]
CHAT = "/v1/chat/completions"


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, le=150)
    city: Literal["London", "Paris"]


def as_format(schema, strict=True):
    return {"type": "json_schema", "json_schema": {"name": "s", "schema": schema, "strict": strict}}


def text_of(reply):
    [choice] = reply["choices"]
    assert choice["finish_reason"] == "stop"
    return choice["message"]["content"]


def test_the_sdk_parses_a_model_whole_and_streamed(smol):
    arguments = {"model": None, "messages": ADA, "response_format": Person, "temperature": 0}
    person = smol.openai.chat.completions.parse(**arguments).choices[0].message.parsed
    assert person == Person(name="Ada Lovelace", age=36, city="London")
    with smol.openai.chat.completions.stream(**arguments) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == person


def test_every_finished_reply_fits_its_reference_schema(smol):
    def ask(schema):
        messages = [{"role": "user", "content": "Write a very short example as JSON."}]
        body = {"messages": messages, "temperature": 1, "seed": 0, "max_tokens": 64}
        return smol.post(CHAT, response_format=as_format(schema), **body)

    paths = sorted(reference_dir().glob("schemas/*.json"))
    schemas = [json.loads(path.read_text()) for path in paths]
    with ThreadPoolExecutor(32) as clients:
        responses = list(clients.map(ask, schemas))
    assert sorted(response.status_code for response in responses) == [200] * 114 + [400] * 6
    finished = 0
    for schema, response in zip(schemas, responses, strict=True):
        if response.is_success and response.json()["choices"][0]["finish_reason"] == "stop":
            jsonschema.validate(json.loads(text_of(response.json())), schema)
            finished += 1
    assert finished >= 40


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"regex": r"^\d{3}/[é-ë]{2}$"}, r"[0-9]{3}/[é-ë]{2}"),
        ({"choice": ["a.b", " two words", "<|im_end|>"]}, r"a\.b| two words|<\|im_end\|>"),
        (
            {"grammar": 'root ::= word ("," word)?\nword ::= "up" | "down"'},
            "(up|down)(,(up|down))?",
        ),
        ({"grammar": 'start: "(" N ")"\nN: /[1-5]/'}, r"\([1-5]\)"),
        ({"json": '{"items": {"enum": [7]}, "type": "array", "maxItems": 1}'}, r"\[7?\]"),
    ],
)
def test_each_kind_of_constraint_holds_in_chat_and_in_completions(tiny, constraint, pattern):
    body = {"structured_outputs": constraint, "n": 4, "seed": 1, "max_tokens": 30}
    chats = tiny.ask(CHAT, messages=ADA, **body)["choices"]
    completions = tiny.ask("/v1/completions", prompt="Go:", **body)["choices"]
    texts = [each["message"]["content"] for each in chats] + [each["text"] for each in completions]
    assert all(re.fullmatch(pattern, text) for text in texts), texts
    assert {each["finish_reason"] for each in chats + completions} == {"stop"}


def test_a_schema_holds_on_every_back_end_with_and_without_logprobs(each_backend):
    schema = Person.model_json_schema()
    schema["properties"]["name"]["maxLength"] = 4
    for logprobs in (False, True):
        reply = each_backend.ask(
            CHAT, messages=ADA, response_format=as_format(schema), logprobs=logprobs, seed=0
        )
        jsonschema.validate(json.loads(text_of(reply)), schema)
    entries = reply["choices"][0]["logprobs"]["content"]
    assert bytes(byte for entry in entries for byte in entry["bytes"]).decode() == text_of(reply)


def test_json_object_is_an_object(smol):
    body = {"messages": ADA, "temperature": 0, "max_tokens": 100}
    reply = smol.ask(CHAT, response_format={"type": "json_object"}, **body)
    assert "Ada Lovelace" in json.loads(text_of(reply)).values()


def test_the_quote_that_opens_a_value_is_drafted(tiny):
    keys = {key: {"type": "string", "maxLength": 1} for key in "abcdefgh"}
    body = {
        "messages": ADA,
        "response_format": as_format(
            {"type": "object", "properties": keys, "required": list(keys)}
        ),
    }
    assert tiny.ask(CHAT, **body, seed=0)["timings"]["drafted_tokens"]


def test_a_bad_schema_gets_a_real_status_even_in_a_stream(tiny):
    with pytest.raises(openai.BadRequestError, match="uniqueItems") as raised:
        tiny.openai.chat.completions.create(
            model="tiny",
            messages=ADA,
            response_format=as_format({"uniqueItems": True}),
            stream=True,
        )
    assert raised.value.param == "response_format"


def test_what_has_no_effect_is_named_in_the_header(tiny):
    response_format = as_format({"type": "array", "uniqueItems": True, "maxItems": 0}, strict=False)
    response_format["json_schema"]["description"] = "A list"
    response = tiny.post(CHAT, messages=ADA, response_format=response_format, ignore_eos=True)
    assert text_of(response.json()) == "[]"
    assert response.headers["stoker-ignored"].split(", ") == [
        "response_format.json_schema.description",
        "response_format.uniqueItems",
        "ignore_eos",
    ]


def test_a_grammar_that_becomes_too_hard_fails_alone_and_aloud(tiny):
    words = " | ".join(f'"a" "{at}"' for at in range(3000))
    grammar = f'start: "x" /[0-9]/ rest\nrest: {words}'
    response = tiny.post(CHAT, messages=ADA, structured_outputs={"grammar": grammar})
    assert response.status_code == 400
    assert "cannot be followed" in response.json()["error"]["message"]
    assert text_of(tiny.ask(CHAT, messages=ADA, structured_outputs={"choice": ["ok"]})) == "ok"


def test_a_sloppy_tool_is_called_and_its_flaw_named(tiny):
    properties = {"meta": "object", "on": {"type": "BOOLEAN", "nullable": True}}
    parameters = {"type": "object", "properties": properties, "required": ["on"]}
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    body = {"messages": ADA, "tools": tools, "tool_choice": "required", "seed": 0}
    response = tiny.post(CHAT, **body, max_tokens=30)
    assert response.headers["stoker-ignored"] == "tools.f.properties.meta"
    assert response.json()["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "f"


@pytest.mark.parametrize("keyword", ["items", "anyOf", "properties"])
def test_the_longest_chain_of_references_that_is_let_in_harms_no_process(tiny, keyword):
    def link(at):
        target = {"$ref": f"#/$defs/{at + 1}"}
        return {keyword: {"items": target, "anyOf": [target], "properties": {"a": target}}[keyword]}

    for count in (500, 400):
        schema = {"$ref": "#/$defs/0", "$defs": {str(at): link(at) for at in range(count - 1)}}
        schema["$defs"][str(count - 1)] = {"type": "null"}
        response = tiny.post(CHAT, messages=ADA, response_format=as_format(schema), max_tokens=3)
        assert response.status_code in (200, 400)
    assert "too many references" not in response.text
