"""Routes read their own bodies, more leniently than FastAPI would, so they declare them here."""

from fastapi import FastAPI
from pydantic.json_schema import models_json_schema

from stoker.core.requests import Json
from stoker.dialects.wire import Body

_bodies: list[type[Body]] = []


def takes(body: type[Body], example: Json) -> Json:
    """For a route's `openapi_extra`."""
    return _request_body(body, "application/json", {"example": example})


def takes_form(body: type[Body]) -> Json:
    """For a route's `openapi_extra`."""
    return _request_body(body, "multipart/form-data", {})


def _request_body(body: type[Body], media_type: str, extra: Json) -> Json:
    _bodies.append(body)
    content = {"schema": {"$ref": f"#/components/schemas/{body.__name__}"}} | extra
    return {"requestBody": {"required": True, "content": {media_type: content}}}


def takes_query(query: type[Body]) -> Json:
    """For a route's `openapi_extra`. Each field is an optional parameter."""
    fields = query.model_json_schema()["properties"]
    return {
        "parameters": [{"name": name, "in": "query", "schema": fields[name]} for name in fields]
    }


def describe_bodies(app: FastAPI) -> None:
    describe_routes = app.openapi

    def describe() -> Json:
        document = describe_routes()
        _, schemas = models_json_schema(
            [(body, "validation") for body in _bodies], ref_template="#/components/schemas/{model}"
        )
        document.setdefault("components", {}).setdefault("schemas", {}).update(schemas["$defs"])
        return document

    app.openapi = describe  # type: ignore[method-assign]  # FastAPI's documented hook.
