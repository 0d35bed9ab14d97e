"""Reading a file that has a JSON object on each line."""

import json
from collections.abc import Iterator
from typing import TextIO

from stoker.cli.batch.records import UNDECODABLE, Record
from stoker.core.errors import StokerError
from stoker.core.json_text import PADDING, numbered_lines, parse_json
from stoker.core.text_files import is_undecodable


class JsonLines:
    def __init__(self, text: TextIO) -> None:
        self._text = text
        first = next(iter(self), None)
        if first and first.fault:
            self._refuse_one_document()
        self.columns = list({key: None for record in self for key in record.fields})
        if first and first.fault and not self.columns:
            raise StokerError(f"No line is a JSON object. Line {first.line}: {first.fault}")

    def __iter__(self) -> Iterator[Record]:
        self._text.seek(0)
        for number, line in numbered_lines(self._text):
            yield _record(number, line)

    def _refuse_one_document(self) -> None:
        """Some of its lines may be objects by themselves, and would pass for the records."""
        self._text.seek(0)
        start = self._text.read(4096).lstrip(PADDING)
        if start.startswith("[") and start[1:].lstrip().startswith("{"):
            raise StokerError(
                "It is one JSON array. Put each object on a line of its own, as `jq -c '.[]'` does."
            )
        if start.partition("\n")[0].strip() == "{":
            raise StokerError(
                "Its JSON is spread over lines. Put each object on one line, as `jq -c .` does."
            )


def _record(number: int, line: str) -> Record:
    if is_undecodable(line):
        return Record(number, {}, UNDECODABLE)
    try:
        value = parse_json(line)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        return Record(number, {}, f"It is not JSON: {cause} at column {error.colno}.")
    except (ValueError, RecursionError):
        return Record(number, {}, "Its JSON is nested too deeply, or has too long a number.")
    if not isinstance(value, dict):
        return Record(number, {}, 'It is no JSON object. Write it as {"text": ...}.')
    return Record(number, value)
