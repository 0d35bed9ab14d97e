"""Reshapes a conversation for templates that allow less than clients send."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from stoker.core.requests import Message

Repair = Callable[[Sequence[Message]], list[Message]]


def _as_sent(messages: Sequence[Message]) -> list[Message]:
    return list(messages)


def _system_only_first(messages: Sequence[Message]) -> list[Message]:
    """A later system message becomes a user's where it stands, so earlier turns stay cached."""
    leading = next(
        (at for at, message in enumerate(messages) if message.role != "system"), len(messages)
    )
    return _alternating([*messages[:leading], *map(_demoted, messages[leading:])])


def _no_system(messages: Sequence[Message]) -> list[Message]:
    return _alternating([_demoted(message) for message in messages])


def _demoted(message: Message) -> Message:
    return replace(message, role="user") if message.role == "system" else message


def _alternating(messages: Sequence[Message]) -> list[Message]:
    """Joins turns of one role, and sees that a user speaks first, and only after an answer."""
    runs: list[list[Message]] = []
    for message in messages:
        last = runs[-1][-1] if runs else None
        if last and last.role == message.role != "tool" and not last.tool_calls:
            runs[-1].append(message)
        else:
            if last and message.role == "user" and _awaits_answer(last):
                runs.append([Message("assistant")])
            runs.append([message])
    turns = list(map(_joined, runs))
    first = 1 if turns[0].role == "system" else 0
    if first == len(turns) or turns[first].role != "user":
        turns.insert(first, Message("user"))
    return turns


def _joined(run: list[Message]) -> Message:
    return replace(run[-1], content="\n\n".join(each.content for each in run if each.content))


def _awaits_answer(message: Message) -> bool:
    return message.role == "tool" or bool(message.tool_calls)


REPAIRS: tuple[Repair, ...] = (_as_sent, _system_only_first, _no_system)
"""From the mildest on. The first whose result the template takes whole is used."""
