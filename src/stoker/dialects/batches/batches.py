"""A request to create a batch, and a batch as clients see it."""

import re
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, Field

from stoker.core.errors import InvalidRequestError, StokerError
from stoker.core.jobs import Batch
from stoker.core.requests import Json
from stoker.dialects.batches.files import Expiry
from stoker.dialects.wire import Body

_BEFORE_THE_ROUTE = re.compile(r"^(https?://[^/]*)?/?(api/)?(v1/)?")
_WINDOW = re.compile(r"([0-9]{1,7}) ?([smhd])")
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_WINDOW = 30 * _UNITS["d"]


def as_endpoint(url: Any) -> Any:
    """Routes answer under several prefixes, and so may be named with any."""
    if not isinstance(url, str):
        return url
    return "/v1/" + _BEFORE_THE_ROUTE.sub("", url.strip()).rstrip("/")


Endpoint: TypeAlias = Literal[
    "/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/responses"
]
Metadata = dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]]


class BatchBody(Body):
    input_file_id: str
    endpoint: Annotated[Endpoint, BeforeValidator(as_endpoint)]
    completion_window: str = Field("24h", description="Such as 24h or 7d, and at most 30d.")
    metadata: Annotated[Metadata, Field(max_length=16)] | None = None
    output_expires_after: Expiry | None = None

    def window_seconds(self) -> int:
        found = _WINDOW.fullmatch(self.completion_window.strip().lower())
        seconds = int(found[1]) * _UNITS[found[2]] if found else 0
        if not 0 < seconds <= _LONGEST_WINDOW:
            raise InvalidRequestError(
                "completion_window should be a time such as 24h or 7d, and at most 30d.",
                param="completion_window",
            )
        return seconds

    def settings(self) -> Json:
        return self.model_dump(include={"input_file_id", "completion_window", "metadata"})


class BatchesQuery(Body):
    after: str = ""
    limit: Annotated[int, Field(ge=1, le=100)] = 20


def batch_body(batch: Batch, pause: StokerError | None) -> Json:
    """`pause` is what keeps it from going on."""
    times = {
        "created_at": batch.created_at,
        "in_progress_at": batch.started_at,
        "expires_at": batch.deadline,
        "cancelling_at": batch.cancelling_at,
        "finalizing_at": batch.ended_at if batch.status == "completed" else None,
        "failed_at": None,
    }
    for ending in ("completed", "cancelled", "expired"):
        times[f"{ending}_at"] = batch.ended_at if batch.status == ending else None
    usage = batch.usage
    return {
        "id": batch.id,
        "object": "batch",
        "endpoint": batch.endpoint,
        "model": batch.models[0] if len(batch.models) == 1 else None,
        "status": batch.status,
        "errors": _errors(pause) if pause else None,
        "output_file_id": batch.output_file_id,
        "error_file_id": batch.error_file_id,
        "request_counts": {
            "total": batch.total,
            "completed": batch.completed,
            "failed": batch.failed,
        },
        "usage": {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": {"cached_tokens": usage.cached_tokens},
            "output_tokens": usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        },
        **{name: None if at is None else int(at) for name, at in times.items()},
        **batch.settings,
    }


def _errors(error: StokerError) -> Json:
    entry = {"code": error.code, "message": str(error), "line": None, "param": None}
    return {"object": "list", "data": [entry]}
