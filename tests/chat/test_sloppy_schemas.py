"""Schemas as MCP servers, OpenAPI documents and Gemini's clients write them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.chat.grammar.checker import Checker
from stoker.chat.grammar.drafts import KEYWORDS
from stoker.core.errors import InvalidRequestError
from tests.chat.rig import Rig, calls_in, rig_for, tool
from tests.chat.test_key_order import in_json, in_tags
from tests.chat.test_schemas import NOT_JSON, as_format

PLAIN = Rig(None)
NUMBER = {"type": "integer"}


def offering(parameters, strict=False):
    function = {"name": "f", "parameters": parameters, "strict": strict}
    return {"tools": [{"type": "function", "function": function}], "tool_choice": "required"}


def beside_a_number(value):
    return {"type": "object", "properties": {"v": value, "n": NUMBER}}


@pytest.mark.parametrize(
    ("value", "named", "allowed"),
    [
        ({"$ref": "#/$defs/absent"}, ["v.$ref"], [1]),
        ({"$ref": "other.json"}, ["v.$ref"], "x"),
        ({"$ref": "#/properties/v"}, ["v.$ref"], "x"),
        ("object", ["v"], {"a": 1}),
        (None, ["v"], 1),
        ({"type": "object", "properties": []}, ["v.properties"], {}),
        ({"properties": ["a"], "additionalProperties": False}, ["v.properties"], {"a": 1}),
        ({"type": "str"}, ["v.type"], "x"),
        ({"type": "integer", "minimum": 9, "maximum": 1}, ["v.minimum", "v.maximum"], 5),
        ({"type": "string", "maxLength": -1}, ["v.maxLength"], "x"),
        ({"type": "array", "items": "string"}, ["v.items"], ["x"]),
        ({"type": "array", "enum": ["a", "b"]}, ["v.enum"], ["a"]),
        ({"enum": []}, ["v.enum"], "x"),
        ({"anyOf": {"type": "string"}}, ["v.anyOf"], "x"),
        ({"allOf": [NUMBER, {"type": "string"}]}, ["v.allOf"], "x"),
        ({"required": ["a"], "type": "object", "additionalProperties": False},
         ["v.additionalProperties"], {"a": 1}),
        ({"street": {"type": "string"}}, ["v.street"], {"street": "x"}),
    ],
    ids=json.dumps,
)  # fmt: skip
def test_a_flaw_relaxes_only_its_part_unless_the_tool_is_strict(value, named, allowed):
    body = offering(beside_a_number(value))
    assert PLAIN.process(**body).ignored == tuple(f"tools.f.properties.{name}" for name in named)
    assert PLAIN.accepts(in_json([("v", json.dumps(allowed)), ("n", 1)]), **body)
    assert not PLAIN.accepts(in_json([("n", '"1"')]), **body)
    with pytest.raises(InvalidRequestError) as raised:
        PLAIN.process(**offering(beside_a_number(value), strict=True))
    assert f"'f' cannot be used: at properties.{named[0]}: " in str(raised.value)


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"type": "object", "properties": []}, "properties"),
        ({"type": "string"}, "type"),
        ({"properties": {"a": {"type": "string", "pattern": "("}}}, "pattern"),
        ({"properties": {"a": {}}, "required": "a"}, "required"),
        ({"properties": {str(at): {} for at in range(6000)}}, "parameters"),
    ],
)
def test_a_sloppy_tool_can_be_called_and_so_can_the_next(parameters, named):
    body = offering(parameters)
    body["tools"].append(tool("g", properties={"n": NUMBER}))
    assert PLAIN.process(**body).ignored == (f"tools.f.{named}",)
    assert PLAIN.accepts(in_json([]), **body)
    assert not PLAIN.accepts(in_json([("n", '"1"')]).replace('"f"', '"g"'), **body)


@pytest.mark.parametrize(
    "schema", [{"title": NUMBER}, {"schema": {"properties": {"title": NUMBER}}, "name": "s"}]
)
def test_a_schema_that_is_plainly_one_level_off_is_enforced(schema):
    body = offering(schema, strict=True)
    assert PLAIN.accepts(in_json([("title", "1")]), **body)
    assert not PLAIN.accepts(in_json([("title", '"a"')]), **body)


@pytest.mark.parametrize("schema", [{"city": "string"}, {"type": "object", "city": NUMBER}])
def test_any_other_is_never_anything_in_silence(schema):
    assert "tools.f.city" in PLAIN.process(**offering(schema)).ignored
    for body in (as_format(schema), offering(schema, strict=True)):
        with pytest.raises(InvalidRequestError, match="no keyword of JSON Schema"):
            PLAIN.process(**body)


@pytest.mark.parametrize(
    ("value", "allowed", "refused"),
    [
        ({"type": "string", "nullable": True}, None, 1),
        ({"type": "string", "nullable": False}, "x", None),
        ({"enum": ["a"], "type": "string", "nullable": True}, None, "b"),
        ({"allOf": [{"$ref": "#/properties/n"}], "nullable": True}, None, "x"),
        ({"type": "integer", "x-nullable": True}, None, "x"),
        ({"type": "ARRAY", "items": {"type": "STRING"}, "maxItems": "1"}, ["x"], ["x", "y"]),
        ({"any_of": [{"type": "INTEGER"}], "type": None, "min_length": None}, 1, "x"),
        ({"type": "STRING", "format": "enum", "enum": ["a"]}, "a", "b"),
        ({"type": "integer", "minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"type": "array", "items": [NUMBER], "additionalItems": False}, [1], [1, 2]),
        ({"$ref": "#it", "definitions": {"a": {"id": "#it", "type": "null"}}}, None, 1),
        ({"$ref": "a.json", "$defs": {"a": {"$id": "a.json", "type": "null"}}}, None, 1),
        ({"description": "Anything.", "x-order": {"type": "first"}, "enum": [1]}, 1, 2),
    ],
    ids=json.dumps,
)
def test_other_drafts_and_dialects_are_enforced(value, allowed, refused):
    body = offering(beside_a_number(value), strict=True)
    assert PLAIN.accepts(in_json([("v", json.dumps(allowed))]), **body)
    assert not PLAIN.accepts(in_json([("v", json.dumps(refused))]), **body)


def test_a_tagged_value_is_read_by_the_schema_that_was_enforced():
    properties = {"a": {"type": "STRING"}, "b": NUMBER | {"nullable": True}, "c": {"$ref": "#/no"}}
    rig, body = rig_for("Qwen3-Coder"), offering({"type": "OBJECT", "properties": properties})
    reply = in_tags([("a", 1), ("b", "null"), ("c", [2])])
    assert rig.accepts(reply, **body)
    assert calls_in(rig.parse(reply, **body)) == [("f", {"a": "1", "b": None, "c": [2]})]


def test_a_format_is_not_relaxed_where_it_allows_no_value():
    body = as_format(beside_a_number({"type": "integer", "minimum": 9, "maximum": 1}))
    assert PLAIN.accepts('{"n": 1}', **body)
    assert not PLAIN.accepts('{"v": 5}', **body)


def test_a_request_that_has_used_up_its_time_is_refused():
    checker = Checker()
    checker.allow_for(-(2**20))
    with pytest.raises(InvalidRequestError, match="too long to compile"):
        checker.check('start: "a"')


WORDS = st.sampled_from(["string", "object", "array", "#", "#/properties/v", "date", "(", ""])
KEYS = st.sampled_from([*KEYWORDS, "$defs", "$id", "nullable", "additionalItems"])
GARBAGE = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from([{}, 0.5, 10**30]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=200)
@given(st.dictionaries(KEYS, GARBAGE, max_size=3), st.sampled_from([None, *NOT_JSON]))
def test_no_garbled_argument_refuses_a_request_or_frees_another(value, name):
    processed = (rig_for(name) if name else PLAIN).process(**offering(beside_a_number(value)))
    assert processed.engine_requests[0].grammar_spec
    assert not {"tools.f.parameters", "tools.f.properties.n"} & {*processed.ignored}


def test_a_bare_map_may_have_a_field_that_is_named_like_a_keyword():
    body = as_format({"customer": NUMBER, "items": {"type": "array"}})
    assert PLAIN.accepts('{"customer": 1, "items": []}', **body)
    assert not PLAIN.accepts("42", **body)


def test_a_note_with_a_type_of_its_own_is_no_flaw():
    body = offering(beside_a_number({"title": "x", "ui": {"type": "slider"}}), strict=True)
    assert PLAIN.process(**body).ignored == ()


def test_a_property_that_calls_itself_required_is():
    body = offering(beside_a_number(NUMBER | {"required": True}), strict=True)
    assert PLAIN.accepts(in_json([("v", "1")]), **body)
    assert not PLAIN.accepts(in_json([("n", "1")]), **body)
