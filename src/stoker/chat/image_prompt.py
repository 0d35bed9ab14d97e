"""Takes marked images through a chat template, and turns them into tokens."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from stoker.chat.image_marks import MARK, mark_of
from stoker.chat.template import TemplateRefusedError
from stoker.core.images import ImageFile, ImageProcessor, MediaSpan, Tile
from stoker.core.requests import Attachment, Json

Render = Callable[[list[Json]], str]

_BEFORE, _AFTER = "probe_before", "probe_after"
_QUESTION: Json = {"role": "user", "content": "Question"}
_ANSWER: Json = {"role": "assistant", "content": "Answer"}
_AROUND_PROBE: dict[str, tuple[list[Json], list[Json]]] = {
    "system": ([], [_QUESTION]),
    "user": ([], []),
    "assistant": ([_QUESTION], [_QUESTION]),
    "tool": ([_QUESTION, _ANSWER], []),
}


@dataclass(frozen=True, slots=True)
class ImageForm:
    """How one template takes images: as parts in some roles, and in the others within the text."""

    written: str
    """What it writes for such a part."""
    roles: frozenset[str]

    def render(self, turns: list[Json], marks: list[str], render: Render) -> str:
        """The text has each of `marks` once, or else the conversation is refused."""
        as_parts: list[str] = []
        given = []
        for turn in turns:
            found = MARK.findall(turn["content"] or "") if turn["role"] in self.roles else []
            as_parts += found
            given.append(turn | {"content": list(_parts(turn["content"]))} if found else turn)
        text = render(given)
        first, *rest = text.split(self.written) if as_parts else [text]
        text = first + "".join(mark + after for mark, after in zip(as_parts, rest, strict=False))
        if len(rest) != len(as_parts) or Counter(MARK.findall(text)) != Counter(marks):
            raise TemplateRefusedError(
                "The model's chat template does not write each image once. Give the model another "
                "`template` in stoker.toml.",
                param="messages",
            )
        return text


def detect_image_form(processor: ImageProcessor, render: Render) -> ImageForm:
    written = processor.marker.join(processor.frame)
    content = [_text(_BEFORE), {"type": "image"}, _text(_AFTER)]

    def takes_parts(role: str) -> bool:
        earlier, later = _AROUND_PROBE[role]
        try:
            text = render([*earlier, {"role": role, "content": content}, *later])
        except TemplateRefusedError:
            return False
        before, _, after = text.partition(written)
        return _BEFORE in before and _AFTER in after

    return ImageForm(written, frozenset(filter(takes_parts, _AROUND_PROBE)))


class ImageLayout:
    """The tiles of one request's images, and the text that goes around them."""

    def __init__(
        self, processor: ImageProcessor, images: Iterable[Attachment], placeholder: int
    ) -> None:
        self._processor = processor
        self._placeholder = placeholder
        self._files = {mark_of(each): each.file for each in images if each.file}

    def tile_tokens(self, text: str) -> int:
        pieces = self._pieces(text)
        return sum(each[0].tokens for each in pieces if not isinstance(each, str))

    def encode(
        self, text: str, encode: Callable[[str], list[int]]
    ) -> tuple[list[int], list[MediaSpan]]:
        """The text between two tiles is encoded whole, as a token may straddle an image's edge."""
        tokens: list[int] = []
        media, between = [], ""
        for piece in self._pieces(text):
            if isinstance(piece, str):
                between += piece
                continue
            tokens += encode(between)
            media.append(span := MediaSpan(len(tokens), *piece))
            tokens += [self._placeholder] * span.length
            between = ""
        return tokens + encode(between), media

    def _pieces(self, text: str) -> Iterator[str | tuple[Tile, bytes, ImageFile, int]]:
        opening, closing = self._processor.frame
        for at, piece in enumerate(MARK.split(text)):
            if at % 2 == 0:
                yield piece
                continue
            file, index = self._files[piece], 0
            for each in (opening, *self._processor.lay_out(file), closing):
                if isinstance(each, str):
                    yield each
                else:
                    yield each, hashlib.sha256(f"{piece}{index}".encode()).digest(), file, index
                    index += 1


def _parts(content: str) -> Iterator[Json]:
    for at, piece in enumerate(MARK.split(content)):
        if piece:
            yield {"type": "image"} if at % 2 else _text(piece)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}
