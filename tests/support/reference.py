"""Public reference data, which is not part of this repository."""

import json
import os
from functools import cache
from itertools import filterfalse
from pathlib import Path

import jsonschema
import pytest

_FOLDER = os.environ.get("STOKER_REFERENCE_DIR")


def reference_dir():
    if not _FOLDER:
        pytest.skip("STOKER_REFERENCE_DIR is not set")
    return Path(_FOLDER)


def reference_files(pattern):
    """For `parametrize`, which skips a test that has no cases."""
    skipped = pytest.param(None, marks=pytest.mark.skip("STOKER_REFERENCE_DIR is not set"))
    if not _FOLDER:
        return [skipped]
    return [pytest.param(path, id=path.stem) for path in sorted(Path(_FOLDER).glob(pattern))]


def validate_openai(value, schema_name):
    _validate(value, "openai", schema_name)


def validate_response(response):
    """Against OpenAI's specification and against Open Responses."""
    validate_openai(response, "Response")
    _validate(_as_open_response(response), "openresponses", "ResponseResource")


def validate_response_event(event):
    """Against both. Where they cannot both be met OpenAI's binds, and the other is spared that."""
    validate_openai(event, "ResponseStreamEvent")
    if "custom_tool_call" in event["type"] or _is_openais_own(event.get("item")):
        return
    if "response" in event:
        event = event | {"response": _as_open_response(event["response"])}
    event = event | {"type": event["type"].replace("reasoning_text", "reasoning")}
    [name] = (
        name
        for name, schema in _components("openresponses")["schemas"].items()
        if name.endswith("StreamingEvent")
        and schema["properties"]["type"]["enum"] == [event["type"]]
    )
    _validate(event, "openresponses", name)


def _is_openais_own(value):
    return isinstance(value, dict) and value["type"] in ("custom", "custom_tool_call", "namespace")


def _as_open_response(response):
    """Open Responses has only plain functions, and allows nothing but null as a format's schema."""
    kept = {key: [*filterfalse(_is_openais_own, response[key])] for key in ("tools", "output")}
    if "schema" in (text_format := response["text"]["format"]):
        kept["text"] = response["text"] | {"format": text_format | {"schema": None}}
    return response | kept


def _validate(value, specification, schema_name):
    schema = {
        "$ref": f"#/components/schemas/{schema_name}",
        "components": _components(specification),
    }
    jsonschema.Draft202012Validator(schema).validate(value)


@cache
def _components(specification):
    document = json.loads((reference_dir() / f"{specification}-openapi.json").read_text())
    return _with_nulls(document["components"])


def _with_nulls(node):
    """JSON Schema ignores OpenAPI 3.0's `nullable`."""
    if isinstance(node, list):
        return [_with_nulls(item) for item in node]
    if not isinstance(node, dict):
        return node
    rewritten = {key: _with_nulls(value) for key, value in node.items()}
    return {"anyOf": [rewritten, {"type": "null"}]} if node.get("nullable") is True else rewritten
