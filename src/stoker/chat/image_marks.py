"""Keeps the place of each image while a conversation is rearranged and rendered.

A mark in a message's content stands for an image, and names it by its hash. No user can spell one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from stoker.chat.spans import MARK_OPENING
from stoker.core.requests import Attachment, Message

MARK = re.compile(f"({MARK_OPENING}[0-9a-z]+;)")


def mark_of(image: Attachment) -> str:
    return f"{MARK_OPENING}{image.digest.hex()}{image.detail};"


def marked_content(message: Message, shield: Callable[[str], str]) -> str:
    """As in transformers, no line break parts an image from the text beside it."""

    def pieces() -> Iterator[str]:
        for _, run in groupby(message.parts, type):
            parts = tuple(run)
            yield shield("\n".join(each for each in parts if isinstance(each, str)))
            yield from (mark_of(each) for each in parts if isinstance(each, Attachment))

    return "".join(pieces()) if message.parts else shield(message.content)


def with_images_in_user_turns(messages: Sequence[Message], *, continued: bool) -> list[Message]:
    """The images of other roles move on to the user's next turn, which may have to be added."""
    turns, moving = [], ""
    for message in messages:
        if message.role == "user":
            turns.append(replace(message, content=moving + message.content))
            moving = ""
        else:
            turns.append(replace(message, content=MARK.sub("", message.content)))
            moving += "".join(MARK.findall(message.content))
    if moving:
        turns.insert(len(turns) - continued, Message("user", moving))
    return turns
