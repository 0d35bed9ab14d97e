"""`--schema`, and the columns that it gives."""

import json
from dataclasses import replace

from pydantic import ValidationError

from stoker.cli.batch.inputs import text_of
from stoker.cli.batch.records import listed
from stoker.core.errors import InvalidRequestError, SettingsError
from stoker.core.requests import Json, JsonFormat
from stoker.dialects.formats import FormatBody

_OPENING = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref")
"""The keywords by which a reply may have more than the schema's own `properties`."""


def read_schema(value: str) -> JsonFormat:
    """From JSON or a file's name. The server's own parser takes off any wrapper."""
    is_bare_name = not value.lstrip().startswith(("{", "@"))
    try:
        document = json.loads(text_of("--schema", f"@{value}" if is_bare_name else value))
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"--schema is not JSON: {error}.") from None
    if not isinstance(document, dict):
        raise SettingsError('--schema: write it as {"type": "object", "properties": {...}}.')
    document = document.get("response_format", document)
    is_wrapped = isinstance(document, dict) and document.get("type") == "json_schema"
    body = document if is_wrapped else {"type": "json_schema", "json_schema": document}
    try:
        found = FormatBody.model_validate(body).to_format("--schema")
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise SettingsError(f"--schema: {cause}.") from None
    except InvalidRequestError as error:
        raise SettingsError(str(error)) from None
    assert found
    if "properties" in found.schema:  # With no type, a string or a number would fit it too.
        found = replace(found, schema={"type": "object"} | found.schema)
    _check_required(found.schema)
    return found


def properties_of(schema: Json) -> list[str]:
    properties = schema.get("properties")
    is_object = isinstance(properties, dict) and schema.get("type") == "object"
    return list(schema["properties"]) if is_object else []


def is_closed(schema: Json) -> bool:
    """Whether `properties_of` names all that a reply can hold."""
    return bool(properties_of(schema)) and all(schema.get(key, False) is False for key in _OPENING)


def _check_required(schema: Json) -> None:
    """The model would write whatever it liked under a misspelt name, and no column would get it."""
    required, names = schema.get("required"), properties_of(schema)
    if not (is_closed(schema) and isinstance(required, list)):
        return
    if strays := [str(name) for name in required if name not in names]:
        raise SettingsError(
            f"--schema requires {listed(strays)}, but its properties are {listed(names)}."
        )
