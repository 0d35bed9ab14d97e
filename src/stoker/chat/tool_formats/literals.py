"""Reads arguments that are nearly JSON, and writes them as JSON."""

import json
from collections.abc import Callable, Mapping

from stoker.chat.reader import Reader, Reading, Write

CONSTANTS = {"True": "true", "False": "false", "None": "null"}
SPELLINGS: Mapping[bool | None, tuple[str, ...]] = {
    True: ("true", "True"),
    False: ("false", "False"),
    None: ("null", "None"),
}
"""Templates write these as JSON or, through Jinja's `string`, as Python."""
_PUNCTUATION = {",": ", ", ":": ": ", "=": ": ", "{": "{", "}": "}", "[": "[", "]": "]", ")": "}"}

ReadString = Callable[[Reader, Write, str], Reading[None]]
"""Reads on from an opening quote, and writes the string's characters."""


def read_members(
    reader: Reader, write: Write, quotes: tuple[str, ...], read_string: ReadString
) -> Reading[None]:
    """From just inside the outermost bracket to just past its partner. Keys may be bare."""
    write("{")
    depth = 1
    while depth:
        word, found = yield from reader.collect(*quotes, *_PUNCTUATION)
        if word := word.strip():
            write(json_string(word) if found in (":", "=") else CONSTANTS.get(word, word))
        if found in quotes:
            write('"')
            yield from read_string(reader, escaping(write), found)
            write('"')
        else:
            write(_PUNCTUATION[found])
            depth += (found in "{[") - (found in "}])")


def escaping(write: Write) -> Write:
    return lambda text: write(json_string(text)[1:-1])


def json_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def can_be_bare(key: str) -> bool:
    """Whether `read_members` would read a key without quotes back as it is."""
    return bool(key) and key == key.strip() and not {*key} & {*_PUNCTUATION, *"'\""}
