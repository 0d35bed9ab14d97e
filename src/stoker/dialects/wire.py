"""What every dialect builds on: lenient bodies that forget nothing, and server-sent events."""

import json
import secrets
from collections.abc import Iterator, Mapping, Set
from typing import Any, Protocol, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from stoker.core.errors import InvalidRequestError
from stoker.core.events import Event, Reply
from stoker.core.requests import Json, ToolChoice

COMMENT = b": waiting\n\n"
_MOST_FIELDS = 10_000


class Body(BaseModel):
    """Null means absent. Keys that nothing declares are kept, to be reported as ignored."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if len(data) > _MOST_FIELDS:
            raise ValueError(f"it has more than {_MOST_FIELDS:,} fields")
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def parse(cls, data: Json) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            # Of a union's alternatives, the one that got furthest is the one that was meant.
            param, problem = max(
                (
                    (_path(data, each["loc"], missing=each["type"] == "missing"), each["msg"])
                    for each in error.errors()
                ),
                key=lambda found: found[0].count(".") + found[0].count("["),
            )
            raise InvalidRequestError(
                f"{param}: {problem.removeprefix('Value error, ')}.", param=param
            ) from None

    def unknown_keys(self) -> Iterator[str]:
        yield from self.model_extra or ()
        for name in type(self).model_fields:
            value = getattr(self, name)
            for item in value if isinstance(value, list) else (value,):
                if isinstance(item, Body):
                    yield from (f"{name}.{key}" for key in item.unknown_keys())


class Streamer(Protocol):
    def stream(self, event: Event) -> Iterator[bytes]: ...

    def keep_alive(self) -> bytes: ...


class Responder(Streamer, Protocol):
    """Writes one reply in one dialect."""

    def whole(self, reply: Reply) -> Json:
        """Changes nothing, so it may run in a thread, and more than once."""


def encode_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def json_line(data: Json) -> bytes:
    # Some clients split lines at these too, so they travel escaped.
    payload = encode_json(data)
    for character in "\x85\u2028\u2029":
        payload = payload.replace(character.encode(), b"\\u%04x" % ord(character))
    return payload


def sse(data: Json, event: str | None = None) -> bytes:
    return (f"event: {event}\n".encode() if event else b"") + b"data: " + json_line(data) + b"\n\n"


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def respelled(path: str, field_names: Mapping[str, str]) -> str:
    """Below the dialects, a field goes by its name in chat completions. This gives it another's."""
    field, dot, rest = path.partition(".")
    return field_names.get(field, field) + dot + rest


def checked_choice(choice: ToolChoice, offered: Set[str]) -> ToolChoice:
    if unknown := [name for name in choice.names or () if name not in offered]:
        raise InvalidRequestError(
            f"tool_choice names {unknown[0][:256]!r}, which is not among the tools.",
            param="tool_choice",
        )
    if choice.mode == "required" and not offered:
        raise InvalidRequestError(
            "tool_choice requires a call, but there are no tools.", param="tool_choice"
        )
    return choice


def hosted_tool_error(kind: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"tool_choice asks for {kind[:100]!r}, a built-in tool of another provider, which Stoker "
        "does not have. Define it as a tool of your own, with a schema.",
        param="tool_choice",
    )


def _path(data: Any, location: tuple[int | str, ...], *, missing: bool) -> str:
    """Pydantic's location, without the names it gives to the branches of unions."""
    path = ""
    for at, step in enumerate(location):
        if isinstance(data, list) and isinstance(step, int):
            path, data = f"{path}[{step}]", data[step]
        elif isinstance(data, dict) and (step in data or (missing and at == len(location) - 1)):
            path, data = f"{path}.{str(step)[:60]}", data.get(step)
    return path.removeprefix(".") or "body"
