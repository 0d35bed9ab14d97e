"""Reading a request's JSON as clients really send it, whatever its content type says."""

import json
import re
from collections.abc import AsyncGenerator, Callable
from itertools import accumulate, islice
from typing import Any, Literal, TypeVar

from fastapi import Request

from stoker.core.errors import InvalidRequestError, StokerError
from stoker.core.json_text import parse_json
from stoker.core.requests import Json
from stoker.dialects.wire import Body
from stoker.server.record import record_of
from stoker.server.waiting import translate

_BodyType = TypeVar("_BodyType", bound=Body)
_Result = TypeVar("_Result")
_MOST_VALUES = 1_000_000
_MOST_CONTAINERS = 200_000
_MOST_DEPTH = 128
_COMPRESSIONS = ("gzip", "deflate", "br", "zstd")
_BRACKET = re.compile(r"[][{}]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_FROM_A_FILE = "Save the body in a file, and send it with: curl -d @body.json"
_WRONG_QUOTES = {r"\{\s*['\u2018\u201c\u201d]": 'JSON takes only straight double quotes (").'}
_CAUSES = {
    r"$": "It is empty.",
    r"'?\{\s*\w+\s*:": (
        f"Its quotes are missing. The shell may have removed them, as Windows' do. {_FROM_A_FILE}"
    ),
    r"'\s*\{|'?\{\s*\\": f"The shell has left its own quoting in it. {_FROM_A_FILE}",
    **_WRONG_QUOTES,
    r"--|\w+=": "It is a form. Send JSON instead.",
}
"""By how a body that is not JSON begins."""


class BodyTooLargeError(StokerError):
    status = 413
    code = "request_too_large"


async def read_body(request: Request, kind: type[_BodyType]) -> _BodyType:
    return await _read(request, lambda raw: kind.parse(decode_json(raw)))


async def read_json(request: Request) -> Json:
    return await _read(request, decode_json)


async def read_chunks(request: Request, most: int, flag: str) -> AsyncGenerator[bytes]:
    """`flag` is the one that sets `most`."""
    if (packing := request.headers.get("content-encoding", "").lower()) in _COMPRESSIONS:
        raise InvalidRequestError(f"The body is compressed with {packing}. Send it as it is.")
    size = 0
    _check_bytes(int(request.headers.get("content-length", 0)), most, flag)
    async for chunk in request.stream():
        _check_bytes(size := size + len(chunk), most, flag)
        yield chunk
    record_of(request.scope).size = size


async def _read(request: Request, parse: Callable[[bytes], _Result]) -> _Result:
    most: int = request.app.state.options.max_body_bytes
    chunks = [chunk async for chunk in read_chunks(request, most, "--max-body-size")]
    return await translate(request, lambda: parse(b"".join(chunks)))


def _check_bytes(size: int, most: int, flag: str) -> None:
    if size > most:
        raise BodyTooLargeError(
            f"The body is larger than {most:,} bytes. Send less, or start Stoker with a larger "
            f"{flag}."
        )


def _check_shape(text: str, what: str) -> None:
    """Before parsing, since three bytes of JSON can become hundreds in memory."""

    def check_count(count: int, most: int, things: str) -> None:
        if count > most:
            raise BodyTooLargeError(
                f"The {what} holds more than {most:,} {things}. Send less at a time."
            )

    unescaped = text.replace("\\\\", "").replace('\\"', "")
    check_count(unescaped.count('"') // 4, _MOST_VALUES, "values")  # A key and a string take 4.
    skeleton = "".join(unescaped.split('"')[::2])
    containers = skeleton.count("[") + skeleton.count("{")
    check_count(skeleton.count(","), _MOST_VALUES, "values")
    check_count(containers, _MOST_CONTAINERS, "objects and arrays")
    depths = accumulate(1 if each[0] in "[{" else -1 for each in _BRACKET.finditer(skeleton))
    if containers > _MOST_DEPTH and max(islice(depths, 2 * containers)) > _MOST_DEPTH:
        raise InvalidRequestError(f"The {what} is nested more than {_MOST_DEPTH} levels deep.")


def decode_json(raw: bytes, what: Literal["body", "line"] = "body") -> Json:
    try:
        text = raw.decode(json.detect_encoding(raw))
        _check_shape(text, what)
        value = parse_json(text)
        if _SURROGATE_ESCAPE.search(text):
            value = _without_half_pairs(value)
    except UnicodeDecodeError as error:
        raise InvalidRequestError(
            f"The {what} is not UTF-8 text, at byte {error.start}. Send it as UTF-8."
            f"{_likely_cause(raw[:1000].decode(errors='replace'), what)}"
        ) from None
    except json.JSONDecodeError as error:
        place = f"column {error.colno}"
        if what == "body":
            place = f"line {error.lineno}, {place} (position {error.pos})"
        raise InvalidRequestError(
            f"The {what} is not valid JSON: {error.msg.removesuffix(' at')} at {place}."
            f"{_likely_cause(error.doc, what)}"
        ) from None
    except ValueError:
        raise InvalidRequestError(f"The {what} holds a number that is too long.") from None
    if not isinstance(value, dict):
        raise InvalidRequestError(f"The {what} should be a JSON object.")
    return value


def _likely_cause(text: str, what: str) -> str:
    start, causes = text[:1000].strip(), _CAUSES if what == "body" else _WRONG_QUOTES
    return next((f" {cause}" for sign, cause in causes.items() if re.match(sign, start)), "")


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
