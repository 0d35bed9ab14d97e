"""Tokens to text that is settled: whole characters, and no part of a stop string."""

import codecs
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from stoker.core.engine import Piece
from stoker.core.events import TokenLogprob
from stoker.core.tokenizer import Tokenizer
from stoker.engine.line_limits import LineWatcher


class Detokenizer:
    def __init__(
        self, tokenizer: Tokenizer, stop: Sequence[str], lines: LineWatcher | None = None
    ) -> None:
        self._tokenizer = tokenizer
        self._stop = stop
        self._lines = lines
        self._begun = [0] * len(stop)
        """For each stop string, how many of the last characters are its beginning."""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held: deque[Piece] = deque()
        self.stopped_by: str | None = None

    def push(self, token: int, logprob: TokenLogprob | None) -> list[Piece]:
        """Returns the pieces that this token settles."""
        text = self._decoder.decode(self._tokenizer.token_bytes(token))
        is_control = token in self._tokenizer.controls
        if self._lines and not is_control:
            text = self._lines.admit(text)
            if self._lines.reached:
                self._decoder.reset()  # It may hold the start of a character beyond the limit.
        self._held.append(Piece(token, text, is_control, logprob))
        held = "".join(piece.text for piece in self._held)
        found = [(at + len(stop), at, stop) for stop in self._stop if (at := held.find(stop)) >= 0]
        if found:
            _, start, self.stopped_by = min(found)
            return self._cut(start)
        self._begun = [
            _overlap(held, stop, at_most=begun + len(text))
            for stop, begun in zip(self._stop, self._begun, strict=True)
        ]
        if self._decoder.getstate()[0]:
            return []
        return self._release(len(held) - max(self._begun, default=0))

    def flush(self) -> list[Piece]:
        """Returns all that is held, now that nothing will follow."""
        pieces = list(self._held)
        self._held.clear()
        if pieces:
            pieces[-1] = replace(
                pieces[-1], text=pieces[-1].text + self._decoder.decode(b"", final=True)
            )
        return pieces

    def _release(self, characters: int) -> list[Piece]:
        pieces = []
        while self._held and len(self._held[0].text) <= characters:
            pieces.append(self._held.popleft())
            characters -= len(pieces[-1].text)
        return pieces

    def _cut(self, characters: int) -> list[Piece]:
        pieces = self._release(characters)
        if rest := characters - sum(len(piece.text) for piece in pieces):
            pieces.append(replace(self._held[0], text=self._held[0].text[:rest]))
        self._held.clear()
        return pieces


def _overlap(text: str, stop: str, at_most: int) -> int:
    """The length of the longest end of `text` that could grow into `stop`."""
    start = max(len(text) - at_most, 0)
    while (start := text.find(stop[0], start)) >= 0:
        if stop.startswith(text[start:]):
            return len(text) - start
        start += 1
    return 0
