"""How Ollama writes lines, errors, times and durations."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import PlainValidator

from stoker.core.errors import ModelNotFoundError, StokerError
from stoker.core.names import name_key
from stoker.core.requests import Json
from stoker.dialects.wire import json_line

API_VERSION = "0.24.0"
"""The release of Ollama whose API this is. Apps turn features on by it."""
NDJSON = "application/x-ndjson"

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_TERM = re.compile(rf"(\d+\.?\d*|\.\d+)({'|'.join(_UNITS)})")
_LONGEST_DURATION = 100


def line(data: Json) -> bytes:
    return json_line(data) + b"\n"


def error_body(error: StokerError) -> Json:
    """Apps look for "not found" to offer a download."""
    lead = "model not found. " if isinstance(error, ModelNotFoundError) else ""
    return {"error": lead + str(error)}


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def nanoseconds(seconds: float) -> int:
    """Never zero, as clients divide by it."""
    return max(round(seconds * 1e9), 1)


def answering_name(asked: str | None, model: str) -> str:
    """As the client spelt it, unless that is an alias."""
    return asked if asked and name_key(asked) == name_key(model) else model


def _as_seconds(value: Any) -> float:
    seconds = math.nan
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            seconds = _of_duration(value.strip()) if isinstance(value, str) else float(value)
    if math.isnan(seconds):
        raise ValueError('Input should be seconds, or a duration such as "10m" or "1h30m"')
    return math.inf if seconds < 0 else seconds


def _of_duration(text: str) -> float:
    terms = text.removeprefix("-")
    if not 0 < len(terms) < _LONGEST_DURATION or _TERM.sub("", terms):
        return float(text)
    total = sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(terms))
    return total if terms == text else -total


KeepAlive = Annotated[float, PlainValidator(_as_seconds, json_schema_input_type=float | str)]
"""Seconds, from a number or from Go's notation. A negative one means for ever."""
