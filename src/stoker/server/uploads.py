"""Reading a form that holds one file.

Past its first megabyte the file goes to a temporary one, which the system removes as it is closed,
even if the server is killed.
"""

from dataclasses import dataclass
from typing import IO

from fastapi import Request
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from stoker.core.errors import InvalidRequestError, StokerError
from stoker.server.bodies import read_chunks

_MOST_FIELDS, _FIELD_BYTES = 64, 2**19


class NoRoomForUploadError(StokerError):
    status = 507
    code = "insufficient_storage"

    def __init__(self, cause: OSError) -> None:
        super().__init__(
            f"The server cannot store the upload ({cause.strerror}). Free some space in its "
            "temporary folder, or name another in TMPDIR."
        )


@dataclass(frozen=True, slots=True)
class Upload:
    file: IO[bytes]
    """For the caller to close."""
    name: str | None
    fields: list[tuple[str, str]]


async def read_upload(request: Request, most_bytes: int, flag: str, how: str) -> Upload:
    """`flag` is the one that sets `most_bytes`, and `how` tells a client what to send."""
    items = (await _read_form(request, most_bytes, flag, how)).multi_items()
    fields = [(name, value) for name, value in items if isinstance(value, str)]
    for name, value in items:
        if isinstance(value, UploadFile):
            if name == "file":
                return Upload(value.file, value.filename, fields)
            await value.close()
    raise InvalidRequestError(f"The form holds no file called `file`. {how}", param="file")


async def _read_form(request: Request, most_bytes: int, flag: str, how: str) -> FormData:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequestError(f"The body is not multipart/form-data. {how}", param="file")
    chunks = read_chunks(request, most_bytes, flag)
    parser = MultiPartParser(
        request.headers, chunks, max_files=1, max_fields=_MOST_FIELDS, max_part_size=_FIELD_BYTES
    )
    try:
        return await parser.parse()
    except MultiPartException as error:
        raise InvalidRequestError(f"The form cannot be read: {error.message} {how}") from None
    except OSError as error:
        raise NoRoomForUploadError(error) from None
