"""For APIs that send an assistant's turn in pieces, which templates want as one message."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from stoker.core.requests import Message, Part


def join_turns(pieces: Iterable[Message]) -> tuple[Message, ...]:
    return tuple(
        replace(
            turn[0],
            content="".join(piece.content for piece in turn),
            reasoning="".join(piece.reasoning for piece in turn),
            tool_calls=tuple(call for piece in turn for call in piece.tool_calls),
            parts=_parts(turn),
        )
        for turn in _turns(pieces)
    )


def _parts(turn: list[Message]) -> tuple[Part, ...]:
    if not any(piece.parts for piece in turn):
        return ()
    return tuple(part for piece in turn for part in piece.parts or filter(None, [piece.content]))


def _turns(pieces: Iterable[Message]) -> Iterator[list[Message]]:
    """An answer with no call ends a turn. Nothing may come between calls and their results."""
    turn: list[Message] = []
    answered = called = False
    for piece in pieces:
        ended = answered and not called and (piece.content or piece.parts or piece.reasoning)
        if turn and (ended or not turn[0].role == piece.role == "assistant"):
            yield turn
            turn, answered, called = [], False, False
        turn.append(piece)
        answered = answered or bool(piece.content or piece.parts)
        called = called or bool(piece.tool_calls)
    if turn:
        yield turn
