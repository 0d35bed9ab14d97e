"""One log line for each request, in words and as fields."""

import json
import logging
import time
from collections.abc import Iterator
from dataclasses import asdict
from urllib.parse import quote

from starlette.types import Scope

from stoker.core.events import Finished
from stoker.core.requests import Json
from stoker.server.observing.content import content_of
from stoker.server.record import Record

log = logging.getLogger("stoker.requests")

_POLLED = ("/", "/health", "/metrics", "/v1/batches")


def log_request(scope: Scope, record: Record) -> None:
    level = _level(scope, record)
    if log.isEnabledFor(level):
        seconds, path = time.perf_counter() - record.began, quote(scope["path"][:200])
        content = content_of(record)
        facts = [*_facts(record, seconds), *(f"{n} {json.dumps(v)}" for n, v in content.items())]
        fields = {"method": scope["method"], "path": path} | _fields(record, seconds) | content
        log.log(
            level, "%s %s %s", scope["method"], path, ", ".join(facts), extra={"fields": fields}
        )


def _level(scope: Scope, record: Record) -> int:
    if record.error:
        return logging.WARNING if record.error.status >= 500 else logging.INFO
    routine = scope["path"] in _POLLED or scope["path"].startswith("/page/")
    return logging.DEBUG if routine and scope["method"] != "POST" else logging.INFO


def _fields(record: Record, seconds: float) -> Json:
    """An error is given by its code, since its message may quote the request."""
    fields: Json = {
        "request_id": record.id,
        "status": record.status,
        "seconds": seconds,
        "key": record.caller.number,
        "model": record.model,
        "error": record.error and record.error.code,
        "hung_up": record.hung_up or None,
        "ignored": record.ignored or None,
    }
    if record.finished:
        fields |= asdict(record.finished.usage) | asdict(record.finished.timings)
    return {
        name: round(value, 4) if isinstance(value, float) else value
        for name, value in fields.items()
        if value is not None
    }


def _facts(record: Record, seconds: float) -> Iterator[str]:
    yield f"{record.status or 'no reply'} in {seconds:.2f} s"
    if record.model:
        yield record.model
    if record.finished:
        yield from _work(record.finished)
    elif record.error:
        yield record.error.code
    elif record.hung_up:
        yield "the client hung up"
    if record.ignored:
        yield f"ignored: {record.ignored}"
    if record.caller.number:
        yield f"key {record.caller.number}"
    yield f"id {record.id}"


def _work(finished: Finished) -> Iterator[str]:
    usage, timings = finished.usage, finished.timings
    diverged = "" if timings.diverged_at is None else f", diverged at token {timings.diverged_at}"
    reuse = f"{usage.cached_tokens} reused{diverged}"
    yield f"prompt {usage.prompt_tokens} tokens ({reuse}) in {timings.prompt_seconds:.2f} s"
    if usage.completion_tokens:
        yield f"reply {usage.completion_tokens} tokens in {timings.generation_seconds:.2f} s"
    if timings.drafted_tokens:
        yield f"{timings.accepted_tokens} of {timings.drafted_tokens} drafts accepted"
