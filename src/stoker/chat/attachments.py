"""Leaves out the attachments that a model cannot read.

One in the newest question is refused. One in the history must not end the chat, so a note takes its
place, and it is named as ignored.
"""

from collections.abc import Callable
from dataclasses import replace

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import ONLY_TEXT_NOTE, Attachment, ChatRequest, Message

_NO_IMAGE_NOTE = "[An attachment was left out: this model reads only text and images.]"
_FLAW_NOTE = "[An image was left out: it could not be read.]"


def as_text_only(request: ChatRequest, why: str) -> ChatRequest:
    """`why` is a sentence for the error, if the model would otherwise read images."""
    for each in request.attachments:
        if each.newest:
            raise _refusal(each, "text", f"{why} Send text instead.".lstrip())
    return replace(
        request,
        messages=tuple(_as_text(each) if each.parts else each for each in request.messages),
        ignored=(*request.ignored, *(each.param for each in request.attachments)),
    )


def with_readable_images(
    request: ChatRequest, update: Callable[[Attachment], Attachment]
) -> ChatRequest:
    """Updates each attachment, and leaves out those that are then flawed, or no images."""
    ignored = list(request.ignored)

    def kept(part: Attachment) -> str | Attachment:
        part = update(part)
        if part.source and not part.flaw:
            return part
        if part.newest and part.flaw:
            raise InvalidRequestError(f"{part.name} {part.flaw}.", param=part.name)
        if part.newest:
            raise _refusal(part, "text and images", "Send those instead.")
        ignored.append(part.name)
        return _FLAW_NOTE if part.flaw else _NO_IMAGE_NOTE

    messages = tuple(
        message.with_parts(each if isinstance(each, str) else kept(each) for each in message.parts)
        if message.parts
        else message
        for message in request.messages
    )
    return replace(request, messages=messages, ignored=tuple(ignored))


def _as_text(message: Message) -> Message:
    """One note, after the text, stands for a whole list that was sent beside it."""
    inline = [each for each in message.parts if isinstance(each, str) or each.index is None]
    lines = [each if isinstance(each, str) else ONLY_TEXT_NOTE for each in inline]
    return message.with_parts(lines + [ONLY_TEXT_NOTE] * (len(inline) < len(message.parts)))


def _refusal(part: Attachment, readable: str, cure: str) -> InvalidRequestError:
    if "audio" in part.kind:
        cure += " Speech goes to POST /v1/audio/transcriptions."
    return InvalidRequestError(
        f"{part.param} is of type {part.kind[:40]!r}, and this model reads only {readable}. {cure}",
        param=part.param,
    )
