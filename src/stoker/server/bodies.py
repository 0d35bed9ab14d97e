"""Reading a request's JSON as clients really send it, whatever its content type says."""

import json
import re
from typing import Any, TypeVar

from fastapi import Request

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Json
from stoker.dialects.wire import Body

_BodyType = TypeVar("_BodyType", bound=Body)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


async def read_body(request: Request, kind: type[_BodyType]) -> _BodyType:
    return kind.parse(decode_json(await request.body()))


def decode_json(raw: bytes) -> Json:
    try:
        text = raw.decode(json.detect_encoding(raw))
        # Not strict: a raw newline inside a string has only one possible meaning.
        value = json.loads(text, strict=False)
        if _SURROGATE_ESCAPE.search(text):
            value = _without_half_pairs(value)
    except UnicodeDecodeError as error:
        raise InvalidRequestError(
            f"The body is not UTF-8 text, at byte {error.start}. Send it as UTF-8."
        ) from None
    except json.JSONDecodeError as error:
        raise InvalidRequestError(
            f"The body is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno} "
            f"(position {error.pos})."
        ) from None
    except (RecursionError, ValueError):
        raise InvalidRequestError(
            "The body is nested too deeply, or holds a number that is too long."
        ) from None
    if not isinstance(value, dict):
        raise InvalidRequestError("The body should be a JSON object.")
    return value


def _without_half_pairs(value: Any) -> Any:
    """Clients that cut text by UTF-16 units leave half of an emoji behind."""
    match value:
        case str():
            return _SURROGATE.sub("\ufffd", value)
        case list():
            return [_without_half_pairs(item) for item in value]
        case dict():
            return {
                _without_half_pairs(key): _without_half_pairs(item) for key, item in value.items()
            }
        case _:
            return value
