"""Puts past calls and their results in order. An agent resends its flaws, so none is refused."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from stoker.chat.grammar.schemas import DEEPEST, nested
from stoker.core.requests import Json, Message, ToolCall

_HALF_PAIR = re.compile("[\ud800-\udfff]")


def paired(messages: Sequence[Message], *, short_ids: bool) -> list[Message]:
    """Each result follows its call's turn, in the calls' order, with the call's id and name."""
    turns: list[Message] = []
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        if are_results:
            turns += _answering(turns[-1].tool_calls if turns else (), list(group))
        else:
            turns += group
    return [_with_short_ids(turn) for turn in turns] if short_ids else turns


def one_call_a_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """For `paired` messages."""
    waiting: list[Message] = []
    for message in messages:
        if message.role == "tool":
            while waiting:
                yield (turn := waiting.pop(0))
                if turn.tool_calls[0].id == message.tool_call_id:
                    break
            yield message
            continue
        yield from waiting
        first, *others = message.tool_calls or (None,)
        waiting = [Message("assistant", tool_calls=(call,)) for call in others if call]
        if first:
            waiting.insert(0, replace(message, tool_calls=(first,)))
        else:
            yield message
    yield from waiting


def result_as_text(result: Message) -> str:
    """In prose, since a model that was not trained on tags copies them into its answer."""
    source = f"The tool {result.name}" if result.name else "A tool"
    return f"{source} returned:\n{result.content}"


def decoded(arguments: str) -> Json:
    """Templates want an object. What is not one is kept, so the model sees what it wrote."""
    try:
        value = json.loads(arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return {"arguments": arguments}
    if value is None:
        return {}
    if not isinstance(value, dict) or any(depth > DEEPEST for _, depth in nested(value)):
        return {"arguments": arguments}
    return dict(json.loads(_HALF_PAIR.sub("\ufffd", json.dumps(value, ensure_ascii=False))))


def _answering(calls: Sequence[ToolCall], results: list[Message]) -> Iterator[Message]:
    """Results are matched by id, and those with no known id by their order."""
    ids = {call.id for call in calls}
    for call in calls:
        matching = [result for result in results if result.tool_call_id == call.id]
        unclaimed = [result for result in results if result.tool_call_id not in ids]
        for result in (matching or unclaimed)[:1]:
            results.remove(result)
            yield replace(result, tool_call_id=call.id, name=call.name)
    yield from (Message("user", result_as_text(result)) for result in results)


def _with_short_ids(message: Message) -> Message:
    calls = tuple(replace(call, id=_short(call.id)) for call in message.tool_calls)
    answered = None if message.tool_call_id is None else _short(message.tool_call_id)
    return replace(message, tool_calls=calls, tool_call_id=answered)


def _short(call_id: str) -> str:
    if re.fullmatch("[a-zA-Z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
