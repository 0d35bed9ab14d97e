"""Uploads, and files and lists as clients see them."""

import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

from pydantic import Field

from stoker.core.errors import InvalidRequestError
from stoker.core.jobs import StoredFile
from stoker.core.requests import Json
from stoker.dialects.wire import Body

_NESTED = re.compile(r"expires_after[\[.](\w+)\]?")
_CONTROLS = re.compile(r"[\0-\x1f\x7f\ud800-\udfff]")
_LONGEST_NAME = 255


class Expiry(Body):
    anchor: Literal["created_at"] = "created_at"
    seconds: Annotated[int, Field(ge=1)]

    def within(self, most_seconds: float, param: str) -> float:
        if self.seconds > most_seconds:
            raise InvalidRequestError(
                f"This server keeps a file for at most {most_seconds:.0f} seconds. Ask for less, "
                "or start Stoker with a longer --file-retention-days.",
                param=param,
            )
        return self.seconds


class UploadBody(Body):
    file: bytes = Field(description="JSON Lines.", json_schema_extra={"format": "binary"})
    """Empty here, as the upload itself stays in its file."""
    purpose: Literal["batch"] = "batch"
    expires_after: Expiry | None = None

    @classmethod
    def from_form(cls, fields: Iterable[tuple[str, str]]) -> Self:
        data: Json = {}
        expiry: Json = {}
        for key, value in fields:
            if nested := _NESTED.fullmatch(key):
                expiry[nested[1]] = value
            elif value.strip():
                data[key] = value.strip()
        if data.get("purpose", "batch") != "batch":
            raise InvalidRequestError(
                f"Stoker stores files only for batches, so purpose must be 'batch', not "
                f"{data['purpose'][:40]!r}. Send a document's text, or an image, in the message.",
                param="purpose",
            )
        return cls.parse({"expires_after": expiry or None} | data | {"file": b""})


class FilesQuery(Body):
    after: str = ""
    limit: Annotated[int, Field(ge=1, le=10_000)] = 10_000
    order: Literal["asc", "desc"] = "desc"
    purpose: Annotated[str, Field(pattern=r"^[\w-]*$")] = ""


def file_name(given: str | None) -> str:
    """Only ever a label: no path is made of it."""
    return _CONTROLS.sub("\ufffd", given or "file")[:_LONGEST_NAME]


def file_body(file: StoredFile) -> Json:
    return {
        "id": file.id,
        "object": "file",
        "bytes": file.size,
        "created_at": int(file.created_at),
        "expires_at": int(file.expires_at),
        "filename": file.name,
        "purpose": file.purpose,
        "status": "processed",
    }


def list_body(found: Sequence[Json], limit: int) -> Json:
    """`found` has one more than `limit` if there is another page."""
    page = found[:limit]
    return {
        "object": "list",
        "data": page,
        "first_id": page[0]["id"] if page else None,
        "last_id": page[-1]["id"] if page else None,
        "has_more": len(found) > limit,
    }
