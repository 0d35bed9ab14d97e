"""Leaves out the oldest turns of a conversation that has outgrown the context, if asked to."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from stoker.chat.prompt import Prompt
from stoker.core.abandonment import stop_if_abandoned
from stoker.core.errors import ContextLengthError
from stoker.core.requests import ChatRequest, Message

_MOST_RESERVED = 1024
_CHARACTERS_AN_IMAGE = 4000
"""About as many tokens as most images have."""


def truncated_prompt(
    request: ChatRequest, render: Callable[[ChatRequest], Prompt], context: int, wanted: int | None
) -> Prompt:
    """Leaves room for a reply of `wanted` tokens, within reason. The turns left out are named.

    System messages and the last exchange stay, even if they do not fit.
    """
    reserved = min(context // 4, _MOST_RESERVED, wanted if wanted and wanted > 0 else context)

    def fitting(beginning: int) -> Prompt | None:
        stop_if_abandoned()
        try:
            prompt = render(_from(request, beginning))
        except ContextLengthError:
            return None
        return prompt if len(prompt.tokens) + reserved <= context else None

    beginnings = list(_beginnings(request.messages, spacing=context))
    if not beginnings:
        return render(request)
    if whole := fitting(0):
        return whole
    found = bisect_left(beginnings, True, hi=len(beginnings) - 1, key=lambda at: bool(fitting(at)))
    prompt = render(_from(request, beginnings[found]))
    count = sum(each.role != "system" for each in request.messages[: beginnings[found]])
    return replace(prompt, ignored=(*prompt.ignored, f"messages.oldest_{count}"), left_out=count)


def _beginnings(messages: Sequence[Message], spacing: int) -> Iterator[int]:
    """Users' turns about `spacing` characters apart, and the last one.

    They stay where they are as the conversation grows, so most turns find their prefix cached.
    """
    first = _first_turn(messages)
    last = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
    passed = 0
    for at, message in enumerate(messages[first : last + 1], first):
        if at > first and message.role == "user" and (passed >= spacing or at == last):
            passed = 0
            yield at
        passed += len(message.content) + sum(len(call.arguments) for call in message.tool_calls)
        passed += _CHARACTERS_AN_IMAGE * sum(not isinstance(part, str) for part in message.parts)


def _first_turn(messages: Sequence[Message]) -> int:
    return next((at for at, message in enumerate(messages) if message.role != "system"), 0)


def _from(request: ChatRequest, beginning: int) -> ChatRequest:
    instructions = (each for each in request.messages[:beginning] if each.role == "system")
    return replace(request, messages=(*instructions, *request.messages[beginning:]))
