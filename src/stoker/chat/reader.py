"""Lets a parser be written as if it had the whole reply, while the reply is still arriving.

A parser is a generator that yields when it needs more text. Nothing is consumed until it is
certain, so where the text was split never matters.
"""

from collections.abc import Callable, Generator, Iterable
from typing import TypeAlias, TypeVar

from stoker.chat.markers import Markers, without_controls

_Result = TypeVar("_Result")
Reading: TypeAlias = Generator[None, None, _Result]
Write: TypeAlias = Callable[[str], None]


class EndOfReply(Exception):  # noqa: N818  (Like StopIteration, it is no error.)
    pass


class Reader:
    def __init__(self, markers: Markers) -> None:
        self.unread = ""
        self.ended = False
        self._markers = markers

    def take(self, *options: str) -> Reading[str | None]:
        """Consumes the first option that comes next, if any does."""
        for option in options:
            wanted = self._markers.as_read(option)
            while len(self.unread) < len(wanted) and wanted.startswith(self.unread):
                if self.ended:
                    break
                yield
            if self.unread.startswith(wanted):
                self.unread = self.unread[len(wanted) :]
                return option
        return None

    def until(self, *markers: str, write: Write | None = None) -> Reading[str]:
        """Consumes all up to the nearest marker, and that too. Other control tokens are dropped."""
        wanted = {self._markers.as_read(marker): marker for marker in markers}
        while True:
            found = [(at, each) for each in wanted if (at := self.unread.find(each)) >= 0]
            if found:
                at, nearest = min(found)
                self._pass_on(at, write)
                self.unread = self.unread[len(nearest) :]
                return wanted[nearest]
            self._pass_on(len(self.unread) if self.ended else self._unsettled_from(wanted), write)
            yield from self._more()

    def collect(self, *markers: str) -> Reading[tuple[str, str]]:
        """The text before the nearest marker, and the marker."""
        parts: list[str] = []
        marker = yield from self.until(*markers, write=parts.append)
        return "".join(parts), marker

    def characters(self, count: int) -> Reading[str]:
        while len(self.unread) < count:
            yield from self._more()
        text, self.unread = self.unread[:count], self.unread[count:]
        return text

    def skip(self, characters: str) -> Reading[str]:
        """Consumes any run of these, and returns it."""
        while not (self.unread.lstrip(characters) or self.ended):
            yield
        count = len(self.unread) - len(self.unread.lstrip(characters))
        return (yield from self.characters(count))

    def put_back(self, text: str) -> None:
        self.unread = text + self.unread

    def put_back_marker(self, marker: str) -> None:
        self.put_back(self._markers.as_read(marker))

    def _more(self) -> Reading[None]:
        if self.ended:
            raise EndOfReply
        yield

    def _pass_on(self, count: int, write: Write | None) -> None:
        text, self.unread = without_controls(self.unread[:count]), self.unread[count:]
        if write and text:
            write(text)

    def _unsettled_from(self, markers: Iterable[str]) -> int:
        """Where the longest end of the unread text that could grow into a marker begins."""
        text = self.unread
        starts = (
            at
            for marker in markers
            for at in range(max(len(text) - len(marker) + 1, 0), len(text))
            if marker.startswith(text[at:])
        )
        return min(starts, default=len(text))
