"""Finding a JSON Schema that a client put a level off its place.

JSON Schema ignores the keys that it does not know, so such a schema would allow anything.
"""

from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, model_validator

from stoker.core.requests import Json
from stoker.dialects.wire import Body

HOLDERS = ("schema", "json_schema", "jsonSchema", "parameters", "input_schema", "inputSchema")
"""The keys under which one API or another keeps a schema."""
_LABELS = {"type", "name", "title", "description", "strict"}
_STRAYS: dict[str, type] = {
    "properties": dict,
    "required": list,
    "additionalProperties": bool,
    "$defs": dict,
    "definitions": dict,
}
_OBJECT_KEYWORDS = {
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "dependencies", "dependentRequired", "dependentSchemas"),
    *("items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"),
    *("$defs", "definitions", "const", "default"),
}
"""Those whose value may be an object."""
_KEYWORDS = {
    *_OBJECT_KEYWORDS,
    *("type", "enum", "$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "required", "prefixItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
}
_ANNOTATIONS = {"$schema", "$id", "$comment", "id", "title", "description", "examples"}


def _found(schema: Json) -> Json:
    """Opens an envelope around a schema, and puts one around a bare map of properties."""
    match [key for key in schema if key not in _LABELS or isinstance(schema[key], dict)]:
        case [key] if key in HOLDERS and isinstance(schema[key], dict):
            return _found(schema[key])
    all_objects = all(isinstance(value, dict) for value in schema.values())
    # A field may be called `items` or `default`, so one that is no keyword decides.
    has_field = any(key not in _OBJECT_KEYWORDS and not key.startswith("x-") for key in schema)
    if all_objects and has_field and _STRAYS.keys().isdisjoint(schema):
        return {"type": "object", "properties": schema}
    return schema


def _checked(schema: Json) -> Json:
    if _KEYWORDS.isdisjoint(schema) and not schema.keys() <= _ANNOTATIONS:
        raise ValueError(
            "this has no keyword of JSON Schema, so it would allow anything. Write it as "
            '{"type": "object", "properties": {...}}'
        )
    return schema


Parameters = Annotated[Json, AfterValidator(_found)]
"""A tool's schema. One sloppy tool must not end a conversation, so none is refused here."""
Schema = Annotated[Parameters, AfterValidator(_checked)]


def held_in(name: str) -> AliasChoices:
    """For the `validation_alias` of the field that holds a schema."""
    return AliasChoices(name, *(other for other in HOLDERS if other != name))


class SchemaHolder(Body):
    """Keywords that stand beside its schema, as `required` often does, are moved into it."""

    @model_validator(mode="before")
    @classmethod
    def _gather_strays(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        holder = next((key for key in HOLDERS if data.get(key) is not None), None)
        schema = data[holder] if holder else {"type": "object"}
        if not isinstance(schema, dict):
            return data
        strays = {
            key: data[key]
            for key, shape in _STRAYS.items()
            if isinstance(data.get(key), shape) and key not in schema
        }
        if not (strays and (holder or "properties" in strays)):
            return data
        return data | dict.fromkeys(strays) | {holder or "schema": schema | strays}
