"""What the readers of tables and of JSON lines have in common."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

from stoker.core.requests import Json

UNDECODABLE = "It has bytes that are not text in the file's encoding. Mend it, or give --encoding."
_SURROGATE = re.compile("[\ud800-\udfff]")
_MOST_LISTED = 40
_LONGEST_NAME = 60


class Record(NamedTuple):
    line: int
    """Where it begins in the file, counted from 1."""
    fields: Json
    fault: str | None = None
    """Why it cannot be used. `fields` then has what could be read."""


class Records(Protocol):
    """Each pass reads the file again, so that memory does not grow with it."""

    columns: list[str]

    def __iter__(self) -> Iterator[Record]: ...


def column_key(name: str) -> str:
    """The same for names that differ only in case, spacing or how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def distinct(names: Iterable[str], beside: Iterable[str] = ()) -> list[str]:
    """A name that is taken gets a number: the second `note` becomes `note_2`."""
    names, taken = list(names), set(beside)
    wanted, chosen = set(names), []
    for name in names:
        unique, number = name, 1
        while unique in taken or (number > 1 and unique in wanted):
            number += 1
            unique = f"{name}_{number}"
        taken.add(unique)
        chosen.append(unique)
    return chosen


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(repr(name[:_LONGEST_NAME]) for name in names[:_MOST_LISTED]) + more


def with_replacement_marks(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)
