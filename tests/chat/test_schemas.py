"""Schemas in each notation, and those that must be refused."""

import json

import jsonschema
import pytest

from stoker.core.errors import InvalidRequestError
from tests.chat.rig import Rig, calls_in, rig_for, tool
from tests.support.reference import reference_dir

NOT_JSON = ["gemma-4", "Qwen3-Coder", "LFM2.5"]
TREE = {
    "type": "object",
    "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/Tree"}, "maxItems": 2}},
}
VALUES = [
    {"type": "string", "pattern": "[a-z]."},
    {"type": "string", "pattern": "^a$|^b+$"},
    {"type": "string", "pattern": "^(ab|c)$"},
    {"type": "string", "pattern": "^a|b$", "maxLength": 3},
    {"type": "string", "minLength": 2, "maxLength": 3},
    {"type": ["string", "null"], "format": "date"},
    {"enum": ["", "it's", 'a"b', "1", 1, None, True, [1, "x"], {"k": "v"}]},
    {"type": "integer", "exclusiveMinimum": 3, "maximum": 30, "multipleOf": 7},
    {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3},
    {"type": "array", "prefixItems": [{"const": 1}, {"type": "null"}], "items": False},
    {"type": "object", "additionalProperties": {"type": "integer"}},
    {"type": "object", "properties": {"a: b": {"const": "x"}}, "required": ["a: b"]},
    {"allOf": [{"type": "number", "minimum": 5}, {"type": "integer", "maximum": 6}]},
    {"oneOf": [{"type": "integer", "minimum": 10}, {"type": "string", "maxLength": 1}]},
    {"$ref": "#/$defs/Tree"},
    {},
]


@pytest.fixture(scope="module")
def plain():
    return Rig(None)


def as_format(schema, strict=False):
    return {
        "response_format": {
            "type": "json_schema",
            "json_schema": {"schema": schema, "strict": strict},
        }
    }


def chained(count, link):
    parts = {str(at): link({"$ref": f"#/$defs/{at + 1}"}) for at in range(count)}
    return {"$ref": "#/$defs/0", "$defs": parts | {str(count): {"type": "null"}}}


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {}


def test_every_reference_schema_is_accepted_and_most_strictly(plain):
    schemas = [json.loads(path.read_text()) for path in reference_dir().glob("schemas/*.json")]
    enforced = [schema for schema in schemas if not plain.process(**as_format(schema)).ignored]
    assert (len(schemas), len(enforced)) == (120, 114)
    for schema in schemas:
        if schema not in enforced:
            with pytest.raises(InvalidRequestError, match="cannot be enforced"):
                plain.process(**as_format(schema, strict=True))


@pytest.mark.parametrize("name", NOT_JSON)
@pytest.mark.parametrize("value", VALUES, ids=json.dumps)
def test_a_notation_that_is_not_json_holds_to_the_schema(name, value):
    schema = {"properties": {"v": value}, "required": ["v"], "$defs": {"Tree": TREE}}
    body = {"tools": [tool("f", strict=True, **schema)], "parallel_tool_calls": False}
    finished = 0
    for seed in range(6):
        rig = rig_for(name, bool(seed % 2))
        choice, *_ = rig.generate(
            rig.babbling(),
            **body,
            tool_choice="required",
            seed=seed,
            max_tokens=400,
            thinking_budget=0,
        )
        if choice.reason == "tool_calls":
            finished += 1
            [(_, arguments)] = calls_in(choice)
            jsonschema.validate(
                arguments, schema, format_checker=jsonschema.FormatChecker(["date"])
            )
    assert finished


@pytest.mark.parametrize("name", NOT_JSON)
def test_every_reference_schema_can_be_an_argument_in_any_notation(name):
    for path in sorted(reference_dir().glob("schemas/*.json")):
        schema = json.loads(path.read_text())
        if schema.get("type") == "object":
            offered = {"type": "function", "function": {"name": "f", "parameters": schema}}
            assert rig_for(name).process(tools=[offered]).engine_requests[0].grammar_spec, path


@pytest.mark.parametrize(
    ("value", "keyword"),
    [
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "string", "format": "colour"}, "format"),
        ({"type": "string", "pattern": "^(?!x)"}, "pattern"),
        ({"type": "object", "required": True}, "required"),
        ({"oneOf": [{"type": "string"}, {"maxLength": 3}]}, "oneOf"),
    ],
)
def test_what_cannot_be_enforced_is_refused_or_reported(plain, value, keyword):
    schema = {"type": "object", "properties": {"v": value, "n": {"type": "integer"}}}
    assert plain.process(**as_format(schema)).ignored == (f"response_format.{keyword}",)
    assert plain.process(tools=[tool("f", **schema)]).ignored == (f"tools.f.{keyword}",)
    assert plain.accepts('{"n": 1}', **as_format(schema))
    assert not plain.accepts('{"n": "1"}', **as_format(schema))
    for body in (as_format(schema, strict=True), {"tools": [tool("f", strict=True, **schema)]}):
        with pytest.raises(InvalidRequestError, match=keyword):
            plain.process(**body)


def test_what_only_json_can_enforce_is_reported_for_other_notations():
    tools = [tool("f", properties={"v": {"type": "string", "format": "email"}})]
    assert rig_for("Qwen2.5").process(tools=tools).ignored == ()
    assert rig_for("gemma-4").process(tools=tools).ignored == ("tools.f.format",)


REFUSED = {
    "Invalid type": as_format({"type": "str"}),
    "Unsatisfiable": as_format({"type": "integer", "minimum": 2, "maximum": 1}),
    "does not exist": as_format({"$ref": "#/$defs/absent"}),
    "does not fetch": as_format({"$ref": "other.json"}),
    "levels deep": as_format(nested(100)),
    "too many references": as_format(chained(5000, lambda link: {"items": link})),
    "parts": as_format({"properties": {str(at): {} for at in range(6000)}}),
    "1 MiB": as_format({"const": "x" * 2**20}),
    'not "object"': {"tools": [tool("f", strict=True, type="array")]},
    "unclosed group": {"structured_outputs": {"regex": "(a"}},
    "10000 characters": {"structured_outputs": {"regex": "a" * 10_001}},
    "50000 characters": {"structured_outputs": {"grammar": "start: " + '"a"? ' * 20_000}},
    "neither Lark nor GBNF": {"structured_outputs": {"grammar": "root = what"}},
    "unknown name": {"structured_outputs": {"grammar": "start: absent"}},
    "rules": {
        "structured_outputs": {
            "grammar": "start: r0\n" + "".join(f'r{at}: "a" r{at + 1}\n' for at in range(2000))
        }
    },
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_bad_schema_is_refused_with_the_reason(plain, reason):
    with pytest.raises(InvalidRequestError, match=reason) as raised:
        plain.process(**REFUSED[reason])
    assert raised.value.param in REFUSED[reason]
    assert len(str(raised.value)) < 600


def test_whitespace_is_fixed_and_listed_keys_are_the_only_ones(plain):
    body = as_format({"type": "object", "properties": {"a": {"type": "integer"}}})
    assert plain.accepts('{"a": 1}', **body)
    for reply in ('{"a":  1}', '{\n"a": 1}', ' {"a": 1}', '{"a": 1}\n', '{"a": 1, "b": 2}'):
        assert not plain.accepts(reply, **body)


def test_keys_listed_in_several_places_are_all_allowed(plain):
    both = {"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}, "required": ["b"]}]}
    assert plain.accepts('{"a": 1, "b": 2}', **as_format(both))


def test_forced_tokens_and_the_end_take_no_steps(plain):
    keys = {"a_rather_long_key": {"type": "boolean"}, "another_long_key": {"type": "boolean"}}
    schema = {"type": "object", "properties": keys, "required": list(keys)}
    choice, _, steps = plain.generate(plain.babbling(), **as_format(schema), seed=0)
    jsonschema.validate(json.loads(choice.joined("text")), schema)
    assert steps == 3


def test_json_mode_may_pad_its_brackets_but_stays_one_object_on_one_line():
    def accepts(reply):
        return rig_for("Qwen2.5").accepts(reply, response_format={"type": "json_object"})

    assert all(
        map(accepts, ["{}", '{"a": [1.5, null]}', '{ "a": [ { "b": "\\n" }, [] ], "": true }'])
    )
    assert not any(map(accepts, ['{\n"a": 1}', '{  "a": 1}', '{"a": 1, }', "[1]", '{"a": 01}']))
