"""Reading a batch's input file, as people save it. A line that cannot be read fails alone."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO

import xxhash

from stoker.core.errors import InvalidRequestError, StokerError
from stoker.core.json_text import numbered_lines
from stoker.core.requests import Json
from stoker.core.text_files import is_undecodable, open_text
from stoker.dialects.batches.lines import CustomId, LineError, body_of, custom_id_of
from stoker.dialects.wire import encode_json
from stoker.server.bodies import decode_json
from stoker.server.jobs.ordering import rank

MOST_LINES = 100_000
_WRITTEN_ID = re.compile(r'\{\s*"custom_id"\s*:\s*("(?:[^"\\]|\\.){1,1000}"|\d{1,30}(?=\s*,))')


@dataclass(frozen=True, slots=True)
class SoundLine:
    number: int
    custom_id: CustomId
    model: str | None
    rank: bytes
    request: bytes


@dataclass(frozen=True, slots=True)
class BadLine:
    number: int
    custom_id: CustomId | None
    error: StokerError


def read_lines(file: BinaryIO, endpoint: str, most_bytes: int) -> Iterator[SoundLine | BadLine]:
    """Raises, perhaps only at the end, if the file as a whole is no batch. It closes the file."""
    ids = _Ids()
    first_fault, has_object = "It is empty.", False
    with open_text(file) as text_file:
        for seen, (number, text) in enumerate(numbered_lines(text_file, most_bytes)):
            if seen == MOST_LINES:
                raise _refusal(f"It has more than {MOST_LINES:,} lines. Split it into several.")
            try:
                line = _decode(text, most_bytes)
            except LineError as error:
                first_fault = first_fault if seen else f"Line {number}: {error}"
                yield BadLine(number, ids.of_damaged(text, number), error)
            else:
                has_object = True
                yield _check(line, number, endpoint, ids)
    if not has_object:
        raise _refusal(
            f"No line of it is a JSON object. {first_fault} Write one request on each line, with "
            "no brackets around them or commas between them. For a CSV file, use `stoker batch`."
        )


class _Ids:
    """Each is given out once, so that it is in the results once. Only hashes are kept."""

    def __init__(self) -> None:
        self._lines: dict[int, int] = {}

    def claim(self, custom_id: CustomId, number: int) -> CustomId:
        first = self._lines.setdefault(xxhash.xxh3_128_intdigest(str(custom_id).encode()), number)
        if first != number:
            raise LineError(
                "duplicate_custom_id",
                f"Line {first} has the same custom_id, {str(custom_id)[:100]!r}. Ids must differ.",
            )
        return custom_id

    def of_damaged(self, text: str, number: int) -> CustomId | None:
        """A line that was cut short mostly still begins with its id."""
        if (found := _WRITTEN_ID.match(text)) and not is_undecodable(found[1]):
            with suppress(StokerError):
                return self.claim(custom_id_of(decode_json(f"{found[0]}}}".encode())), number)
        return None


def _decode(text: str, most_bytes: int) -> Json:
    if is_undecodable(text):
        raise LineError(
            "invalid_encoding", "The line holds bytes that are not text. Save the file as UTF-8."
        )
    if len(raw := text.encode()) > most_bytes:
        raise LineError(
            "request_too_large",
            f"The line is larger than {most_bytes:,} bytes. Send less, or start Stoker with a "
            "larger --max-body-size.",
        )
    try:
        return decode_json(raw, "line")
    except StokerError as error:
        raise LineError("invalid_json_line", str(error)) from None


def _check(line: Json, number: int, endpoint: str, ids: _Ids) -> SoundLine | BadLine:
    custom_id = None
    try:
        custom_id = ids.claim(custom_id_of(line), number)
        body = body_of(line, endpoint)
    except LineError as error:
        return BadLine(number, custom_id, error)
    order = b"" if endpoint == "/v1/embeddings" else rank(body)
    return SoundLine(number, custom_id, body.get("model"), order, encode_json(line))


def _refusal(reason: str) -> InvalidRequestError:
    return InvalidRequestError(f"The file cannot be a batch. {reason}", param="input_file_id")
