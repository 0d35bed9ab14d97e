"""A model may give the keys of an object in any order, and each once."""

import json
from itertools import permutations

import pytest

from tests.chat.rig import Rig, calls_in, rig_for, tool
from tests.chat.test_schemas import as_format

NUMBER = {"type": "integer"}
READ = {"properties": {"path": NUMBER, "offset": NUMBER, "limit": NUMBER}, "required": ["path"]}


def as_json(pairs):
    return "{" + ", ".join(f'"{key}": {value}' for key, value in pairs) + "}"


def in_json(pairs):
    return f'<tool_call>\n{{"name": "f", "arguments": {as_json(pairs)}}}\n</tool_call>'


def in_tags(pairs):
    tags = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in pairs)
    return f"<tool_call>\n<function=f>\n{tags}</function>\n</tool_call>"


def in_python(pairs):
    keywords = ", ".join(f"{key}={value}" for key, value in pairs)
    return f"<|tool_call_start|>[f({keywords})]<|tool_call_end|>"


def in_gemma(pairs):
    members = ",".join(f"{key}:{value}" for key, value in pairs)
    return f"<|tool_call>call:f{{{members}}}<tool_call|>"


NOTATIONS = {None: in_json, "Qwen3-Coder": in_tags, "LFM2.5": in_python, "gemma-4": in_gemma}


@pytest.fixture(scope="module", params=NOTATIONS)
def notation(request):
    return rig_for(request.param) if request.param else Rig(None), NOTATIONS[request.param]


def numbered(keys):
    return [(key, at) for at, key in enumerate(keys)]


def calling(**schema):
    return {"tools": [tool("f", **schema)], "tool_choice": "required"}


def test_arguments_come_in_any_order_and_each_once(notation):
    rig, write = notation
    body = calling(**READ)
    for keys in [*permutations(READ["properties"]), ["limit", "path"], ["path"]]:
        assert rig.accepts(write(numbered(keys)), **body), keys
        assert calls_in(rig.parse(write(numbered(keys)), **body)) == [("f", dict(numbered(keys)))]
    for keys in ([], ["limit", "offset"], ["path", "path"], ["limit", "path", "limit"]):
        assert not rig.accepts(write(numbered(keys)), **body), keys


def test_so_do_the_keys_of_an_object_within_an_argument(notation):
    rig, write = notation
    ranges = {"type": "array", "items": {"$ref": "#/$defs/Read"}}
    body = calling(properties={"v": ranges}, **{"$defs": {"Read": READ | {"type": "object"}}})

    def reply(*keys):
        inner = as_json(numbered(keys))
        bare = inner.replace('"', "").replace(" ", "")
        return write([("v", f"[{bare if write is in_gemma else inner}]")])

    assert rig.accepts(reply("limit", "offset", "path"), **body)
    assert not rig.accepts(reply("limit", "offset"), **body)
    assert not rig.accepts(reply("limit", "limit", "path"), **body)


@pytest.mark.parametrize("count", [510, 2100])
def test_a_great_many_optional_arguments_work(notation, count):
    rig, write = notation
    body = calling(properties={f"p{at}": {} for at in range(count)}, required=["p7"])
    assert rig.accepts(write(numbered(["p509", "p3", "p7", "p400"])), **body)
    if count == 510:
        assert rig.process(**body).ignored == ()
        assert not rig.accepts(write(numbered(["p509"])), **body)


def test_more_required_keys_than_there_are_bits_are_all_demanded():
    keys = [f"p{at}" for at in range(70)]
    body = calling(properties=dict.fromkeys([*keys, "a", "b"], NUMBER), required=keys)
    assert Rig(None).accepts(in_json(numbered(["b", *keys, "a"])), **body)
    assert not Rig(None).accepts(in_json(numbered(["b", *keys[:-1], "a"])), **body)


def test_the_number_of_keys_is_bounded_in_any_order(notation):
    rig, write = notation
    body = calling(**READ, minProperties=2, maxProperties=2)
    assert rig.accepts(write(numbered(["limit", "path"])), **body)
    for keys in (["path"], ["offset", "limit"], ["limit", "path", "offset"]):
        assert not rig.accepts(write(numbered(keys)), **body)


def test_a_format_keeps_the_order_of_its_required_keys_only():
    keys = dict.fromkeys(["why", "a", "b", "verdict"], NUMBER)
    rig, body = Rig(None), as_format({"properties": keys, "required": ["why", "verdict"]})
    assert rig.accepts(as_json(numbered(["b", "why", "verdict", "a"])), **body)
    assert not rig.accepts(as_json(numbered(["verdict", "why"])), **body)


def test_an_unlisted_key_cannot_pass_for_a_listed_one():
    rig = Rig(None)
    body = as_format(READ | {"type": "object", "additionalProperties": {"type": "string"}})
    assert rig.accepts(json.dumps({"path": 1, 'a/"b': "x", "limit": 2}), **body)
    for reply in ('{"path": 1, "limit": "x"}', r'{"path": 1, "\u006cimit": "x"}'):
        assert not rig.accepts(reply, **body)


def test_what_only_llguidance_can_enforce_is_still_enforced():
    labels = {"patternProperties": {"^x": NUMBER}, "additionalProperties": False}
    rig, body = Rig(None), as_format({"properties": {"labels": labels, "n": NUMBER}}, strict=True)
    assert rig.accepts('{"n": 1, "labels": {"x1": 2}}', **body)
    assert not rig.accepts('{"n": 1, "labels": {"y": 2}}', **body)
