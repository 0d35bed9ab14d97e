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
_HOW = "Send a form with the recording as its `file`, as in: curl -F file=@speech.mp3"


class NoRoomForUploadError(StokerError):
    status = 507
    code = "insufficient_storage"


@dataclass(frozen=True, slots=True)
class Upload:
    file: IO[bytes]
    """For the caller to close."""
    fields: list[tuple[str, str]]


async def read_upload(request: Request) -> Upload:
    items = (await _read_form(request)).multi_items()
    fields = [(name, value) for name, value in items if isinstance(value, str)]
    for name, value in items:
        if isinstance(value, UploadFile):
            if name == "file":
                return Upload(value.file, fields)
            await value.close()
    raise InvalidRequestError(f"The form holds no file called `file`. {_HOW}", param="file")


async def _read_form(request: Request) -> FormData:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequestError(f"The body is not multipart/form-data. {_HOW}", param="file")
    chunks = read_chunks(request, request.app.state.options.max_audio_bytes, "--max-audio-size")
    parser = MultiPartParser(
        request.headers, chunks, max_files=1, max_fields=_MOST_FIELDS, max_part_size=_FIELD_BYTES
    )
    try:
        return await parser.parse()
    except MultiPartException as error:
        raise InvalidRequestError(f"The form cannot be read: {error.message} {_HOW}") from None
    except OSError as error:
        raise NoRoomForUploadError(
            f"The server cannot store the upload ({error.strerror}). Free some space in its "
            "temporary folder, or name another in TMPDIR."
        ) from None
