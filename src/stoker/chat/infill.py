"""From the code around a cursor to the tokens that ask a model for what goes between."""

from collections.abc import Sequence
from dataclasses import dataclass

from stoker.chat.infill_tokens import InfillTokens
from stoker.chat.oversize import refuse_oversize
from stoker.core.abandonment import stop_if_abandoned
from stoker.core.bounds import check_size
from stoker.core.requests import Snippet
from stoker.core.tokenizer import Tokenizer

_REPLY_SHARE = 4
_ANCHOR = "\x02"
"""Stands for the text before, so that no tokenizer adds the space that it begins a text with."""
# Editors send no names for these. They are llama-server's, with which the editors were tuned.
_REPOSITORY_NAME, _FILE_NAME, _SNIPPET_RULE = "myproject\n", "filename\n", "\n\n--- snippet ---\n\n"


@dataclass(frozen=True, slots=True)
class InfillPrompt:
    tokens: tuple[int, ...]
    boundaries: tuple[int, ...]
    """Where the snippets end, since the next keystroke's prompt will have the same ones."""
    left_out: int
    """How many of the first snippets there was no room for."""


class InfillPrompter:
    def __init__(self, marks: InfillTokens, tokenizer: Tokenizer, ends: frozenset[int]) -> None:
        """`ends` are the model's own end tokens."""
        self.ends = marks.ends
        self._marks = marks
        self._tokenizer = tokenizer
        self._reserved = marks.ends | ends
        self._anchor = tokenizer.encode(_ANCHOR, controls=True)
        self._adds_space = b"".join(map(tokenizer.token_bytes, self._anchor)).startswith(b" ")
        framed = tokenizer.encode(_ANCHOR, controls=True, framed=True)
        self._opening = framed[: framed.index(self._anchor[0])] if self._anchor else []

    def prompt(
        self,
        prefix: str | tuple[int, ...],
        suffix: str,
        snippets: Sequence[Snippet],
        context: int,
        wanted: int | None,
    ) -> InfillPrompt:
        """Snippets leave room for the `wanted` tokens of the reply, up to a quarter of it all."""
        marks, reply = self._marks, context // _REPLY_SHARE
        if wanted is not None and wanted >= 0:
            reply = min(wanted, reply)
        if isinstance(prefix, str):
            refuse_oversize(prefix, self._encode, context, "prompt")
            # As CodeLlama and Codestral were trained, only the prefix is a text's beginning.
            prefix = tuple(self._encode(prefix, begins=True))
        refuse_oversize(suffix, self._encode, context, "suffix")
        before, after = [marks.prefix, *prefix], [marks.suffix, *self._encode(suffix)]
        gap = after + before if marks.suffix_first else [*before, *after, marks.middle]
        others, kept = self._others(snippets, context - reply - len(self._opening) - len(gap))
        head = self._opening + others
        return InfillPrompt((*head, *gap), (len(head),) if kept else (), len(snippets) - kept)

    def _others(self, snippets: Sequence[Snippet], room: int) -> tuple[list[int], int]:
        """The last snippets that fit, laid out as a repository's files, and how many they are."""
        check_size("".join(each.filename + each.text for each in snippets), "input_extra")
        start = self._heading(self._marks.repository, _REPOSITORY_NAME)
        end = self._heading(self._marks.file, _FILE_NAME)
        room -= len(start) + len(end)
        files = []
        for snippet in reversed(snippets):
            stop_if_abandoned()
            heading = self._heading(self._marks.file, f"{snippet.filename}\n")
            tokens = (heading or self._encode(_SNIPPET_RULE)) + self._encode(snippet.text)
            if (room := room - len(tokens)) < 0:
                break
            files.append(tokens)
        body = [token for tokens in reversed(files) for token in tokens]
        return start + body + end if files else [], len(files)

    def _heading(self, mark: int | None, name: str) -> list[int]:
        return [] if mark is None else [mark, *self._encode(name)]

    def _encode(self, text: str, *, begins: bool = False) -> list[int]:
        """Code stays text, though a tokenizer reads a marker that is not special in any text."""
        tokens = self._plain(text) if begins else self._go_on(text)
        return [
            each
            for token in tokens
            for each in (self._spell_out(token) if token in self._reserved else (token,))
        ]

    def _go_on(self, text: str) -> list[int]:
        """The tokens of a text that follows other text."""
        if self._adds_space:
            tokens = self._plain(_ANCHOR + text)
            if tokens[: len(self._anchor)] == self._anchor:
                return tokens[len(self._anchor) :]
        return self._plain(text)

    def _plain(self, text: str) -> list[int]:
        # The tokenizer's plain mode can cost a second copy of it, and is seldom needed.
        tokens = self._tokenizer.encode(text, controls=True)
        if self._tokenizer.controls.keys().isdisjoint(tokens):
            return tokens
        return self._tokenizer.encode(text, controls=False)

    def _spell_out(self, token: int) -> list[int]:
        spelling = self._tokenizer.token_bytes(token).decode(errors="replace")
        if spelling.startswith("\u2581"):
            spelling = f" {spelling[1:]}"
        return [each for character in spelling for each in self._go_on(character)]
