"""For APIs that send an assistant's turn in pieces, which templates want as one message."""

from collections.abc import Iterable
from dataclasses import replace

from stoker.core.requests import Message


def join_turns(pieces: Iterable[Message]) -> tuple[Message, ...]:
    messages: list[Message] = []
    for piece in pieces:
        if messages and _belongs_to(messages[-1], piece):
            turn = messages[-1]
            messages[-1] = replace(
                turn,
                content=turn.content + piece.content,
                reasoning=turn.reasoning + piece.reasoning,
                tool_calls=turn.tool_calls + piece.tool_calls,
            )
        else:
            messages.append(piece)
    return tuple(messages)


def _belongs_to(turn: Message, piece: Message) -> bool:
    """An answer with no call ends a turn. Nothing may come between calls and their results."""
    if not turn.role == piece.role == "assistant":
        return False
    return bool(turn.tool_calls or not turn.content or not (piece.content or piece.reasoning))
