"""A schema that is a level off its place is found or refused, and never allows anything."""

import json

import pytest

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import JsonFormat, Tool
from tests.support.agents import FILE
from tests.support.dialects import translate
from tests.support.reference import reference_dir

KIND = {"type": "json_schema"}
NAMED = {"name": "file", "schema": FILE}
PLACES = {
    "response_format": ("chat", lambda value: {"response_format": value}),
    "text.format": ("responses", lambda value: {"text": {"format": value}}),
    "output_config.format": ("messages", lambda value: {"output_config": {"format": value}}),
}
TOOLS = {
    "chat": lambda fields: {"type": "function", "function": {"name": "read"} | fields},
    "responses": lambda fields: {"type": "function", "name": "read"} | fields,
    "messages": lambda fields: {"name": "read"} | fields,
}


def without(schema, *keys):
    return {key: value for key, value in schema.items() if key not in keys}


def format_of(place, value):
    api, put = PLACES[place]
    return translate(api, **put(value)).options.output_format


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "value",
    [
        KIND | NAMED,
        KIND | {"json_schema": NAMED},
        KIND | {"json_schema": FILE},
        KIND | {"json_schema": FILE | {"name": "file"}},
        KIND | {"json_schema": {"name": "file"}, "schema": FILE},
        KIND | {"json_schema": {"name": "file", "parameters": FILE}},
        KIND | {"json_schema": {"schema": NAMED}},
        KIND | {"schema": KIND | {"json_schema": NAMED}},
        KIND | {"json_schema": {"schema": without(FILE, "required"), "required": ["path"]}},
        FILE | KIND,
        NAMED,
        {"type": "json_object", "json_schema": NAMED},
        {"type": "json_object", "value": FILE},
    ],
)
def test_a_formats_schema_is_found(place, value):
    assert format_of(place, value).schema == FILE


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("responses", {"text": KIND | NAMED}),
        ("responses", {"text": {"format": "json_schema", "schema": FILE}}),
        ("messages", {"output_config": {"schema": FILE}}),
        ("chat", {"json_schema": NAMED}),
        ("chat", {"structured_outputs": {"json": NAMED}}),
    ],
)
def test_a_schema_outside_its_format_is_found(api, body):
    assert translate(api, **body).options.output_format.schema == FILE


def test_strict_is_read_at_either_level():
    for value in {"json_schema": NAMED, "strict": True}, {"json_schema": FILE | {"strict": True}}:
        assert format_of("response_format", KIND | value) == JsonFormat(FILE, strict=True)


def test_a_bare_map_of_properties_is_an_object():
    properties = {"name": {"type": "string"}, "type": {"enum": ["a"]}}
    expected = {"type": "object", "properties": properties}
    assert format_of("response_format", KIND | {"json_schema": properties}).schema == expected
    assert translate("chat", functions=[{"name": "f", "parameters": properties}]).tools == (
        Tool("f", parameters=expected),
    )


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "value",
    [
        KIND,
        KIND | {"schema": {"city": "string", "size": "integer"}},
        KIND | {"json_schema": {"name": "file", "shape": "a path"}},
        KIND | {"json_schema": NAMED, "schema": {"type": "array"}},
        {"type": "text", "schema": FILE},
        FILE["properties"],
        {"name": "string"},
        FILE,
    ],
)
def test_a_format_that_is_unclear_is_refused(place, value):
    with pytest.raises(InvalidRequestError, match=place):
        format_of(place, value)


@pytest.mark.parametrize("schema", [{}, {"title": "Anything"}])
def test_a_schema_may_allow_anything_on_purpose(schema):
    value = KIND | {"json_schema": {"schema": schema}}
    assert format_of("response_format", value) == JsonFormat(schema)


def test_openai_lets_an_envelope_be_empty():
    envelope = {"name": "reply", "description": "Any JSON.", "strict": None}
    assert format_of("response_format", KIND | {"json_schema": envelope}) == JsonFormat({})


def test_schemas_from_the_wild_are_left_as_they_are():
    for path in reference_dir().glob("schemas/*.json"):
        schema = json.loads(path.read_text())
        assert format_of("text.format", KIND | {"schema": schema}).schema == schema, path


@pytest.mark.parametrize("api", TOOLS)
@pytest.mark.parametrize(
    "fields",
    [
        {"parameters": FILE},
        {"input_schema": FILE},
        {"inputSchema": FILE},
        {"parameters": {"jsonSchema": FILE}},
        {"parameters": without(FILE, "required"), "required": ["path"]},
        without(FILE, "type"),
    ],
)
def test_a_tools_schema_is_found(api, fields):
    request = translate(api, tools=[TOOLS[api](fields)])
    assert (request.tools, request.ignored) == ((Tool("read", parameters=FILE),), ())


@pytest.mark.parametrize("name", [{"function": {"name": "read"}}, {"name": "read"}])
def test_a_chat_tools_fields_may_stand_beside_its_type(name):
    tool = {"type": "function", "parameters": FILE, "strict": True} | name
    assert translate("chat", tools=[tool]).tools == (Tool("read", "", FILE, strict=True),)


def test_a_function_with_a_stray_custom_key_is_a_function():
    tool = {"type": "function", "custom": {"defer": 1}, "function": {"name": "f"}}
    assert translate("chat", tools=[tool]).tools == (Tool("f"),)
