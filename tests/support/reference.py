"""Public reference data, which is not part of this repository."""

import json
import os
from functools import cache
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
    schema = {"$ref": f"#/components/schemas/{schema_name}", "components": _components()}
    jsonschema.Draft202012Validator(schema).validate(value)


@cache
def _components():
    document = json.loads((reference_dir() / "openai-openapi.json").read_text())
    return _with_nulls(document["components"])


def _with_nulls(node):
    """JSON Schema ignores OpenAPI 3.0's `nullable`."""
    if isinstance(node, list):
        return [_with_nulls(item) for item in node]
    if not isinstance(node, dict):
        return node
    rewritten = {key: _with_nulls(value) for key, value in node.items()}
    return {"anyOf": [rewritten, {"type": "null"}]} if node.get("nullable") is True else rewritten
