"""Parts that are not text. Whether they can be read is decided later, where the model is known."""

from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import AliasChoices, Field

from stoker.core.images import Detail
from stoker.core.requests import Attachment, Json, Part
from stoker.dialects.wire import Body

IMAGE_KINDS = ("image", "image_url", "input_image", "computer_screenshot")
_HOLDERS = ("image_url", "image", "source", "resource")
"""Each is the image itself, or an object that has it."""
_SOURCES = (*_HOLDERS, "url", "data", "base64", "blob")
_MEDIA_TYPES = ("mimeType", "mime_type", "mediaType", "media_type")
_IMAGE_FIELDS = {*_SOURCES, *_MEDIA_TYPES, "source_type", "detail", "file_id"}
_DETAILS: dict[str, Detail] = {"auto": "auto", "low": "low", "high": "high", "original": "high"}
_NO_FILES = "names a file_id, and Stoker stores no files. Send the image itself, in base64"
_NO_SOURCE = "holds no image. Send one as a data URL or in base64"


class PartBody(Body):
    """An image is read in the form of any API, since agents pass on what their tools return."""

    type: str = "text"

    @property
    def is_image(self) -> bool:
        if self.type not in ("media", "resource"):
            return self.type in IMAGE_KINDS
        fields = self._flattened()
        return any(str(fields.get(name)).startswith("image/") for name in _MEDIA_TYPES)

    def to_attachment(self, param: str, ignored: list[str], *, newest: bool) -> Attachment:
        """Adds to `ignored` a detail that means nothing."""
        if not self.is_image:
            return Attachment(self.type, param, newest)
        fields = self._flattened()
        given = (fields.get(name) for name in _SOURCES)
        source = next((each for each in given if each and isinstance(each, str)), "")
        flaw = "" if source else _NO_FILES if fields.get("file_id") else _NO_SOURCE
        if not (detail := _DETAILS.get(str(fields.get("detail") or "auto").lower())):
            ignored.append(f"{param}.detail")
        return Attachment(self.type, param, newest, source, detail or "auto", flaw)

    def unknown_keys(self) -> Iterator[str]:
        if not self.is_image:
            return super().unknown_keys()
        inner = (
            f"{name}.{key}"
            for name, holder in (self.model_extra or {}).items()
            if name in _HOLDERS and isinstance(holder, dict)
            for key in holder.keys() - {"type", "uri"}
        )
        keys = (*super().unknown_keys(), *inner)
        return (key for key in keys if key.rpartition(".")[2] not in _IMAGE_FIELDS)

    def _flattened(self) -> Json:
        fields = dict(self)
        for name in _HOLDERS:
            if isinstance(holder := fields.get(name), dict | Body):
                fields |= {key: value for key, value in dict(holder).items() if value}
        return fields


class ContentPart(PartBody):
    text: str | None = Field(None, validation_alias=AliasChoices("text", "refusal"))


def parts_of(
    content: str | Sequence[ContentPart], param: str, ignored: list[str], *, newest: bool = False
) -> Iterator[Part]:
    if isinstance(content, str):
        yield content
        return
    for at, part in enumerate(content):
        # Some clients send every field of a part, so an image may have an empty text.
        is_text = not part.is_image and (part.text is not None or part.type.endswith("text"))
        if is_text or part.text:
            yield part.text or ""
        if not is_text:
            yield part.to_attachment(f"{param}[{at}]", ignored, newest=newest)


def listed_images(images: Sequence[Any], param: str, *, newest: bool) -> Iterator[Attachment]:
    """Ollama's, which are sent beside a message's text."""
    for index, image in enumerate(images):
        source = image if isinstance(image, str) else ""
        flaw = "" if source else _NO_SOURCE
        yield Attachment("image", param, newest, source, flaw=flaw, index=index)
