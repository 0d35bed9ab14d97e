"""Puts past calls and their results in order. An agent resends its flaws, so none is refused."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, groupby

from stoker.chat.grammar.schemas import DEEPEST, nested
from stoker.core.requests import Json, Message, ToolCall

_HALF_PAIR = re.compile("[\ud800-\udfff]")


def paired(messages: Sequence[Message], call_id: Callable[[ToolCall, int], str]) -> list[Message]:
    """Each result follows its call's turn, in the calls' order, with the call's new id and name."""
    turns: list[Message] = []
    numbers = count()
    sent: Sequence[ToolCall] = ()
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        if are_results:
            turns += _answering(sent, turns[-1].tool_calls if turns else (), list(group))
            continue
        for message in group:
            sent = message.tool_calls
            calls = tuple(replace(call, id=call_id(call, next(numbers))) for call in sent)
            turns.append(replace(message, tool_calls=calls))
    return turns


def one_call_a_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """For `paired` messages."""
    waiting: deque[Message] = deque()
    for message in messages:
        if message.role == "tool":
            while waiting:
                yield (turn := waiting.popleft())
                if turn.tool_calls[0].id == message.tool_call_id:
                    break
            yield message
            continue
        yield from waiting
        first, *others = message.tool_calls or (None,)
        waiting = deque(Message("assistant", tool_calls=(call,)) for call in others if call)
        if first:
            waiting.appendleft(replace(message, tool_calls=(first,)))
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


def _answering(
    sent: Sequence[ToolCall], calls: Sequence[ToolCall], results: list[Message]
) -> Iterator[Message]:
    """Results are matched by the ids that were sent, and those with no known id by their order."""
    ids = {call.id for call in sent}
    places: defaultdict[str | None, deque[int]] = defaultdict(deque)
    for at, result in enumerate(results):
        places[result.tool_call_id if result.tool_call_id in ids else None].append(at)
    left = dict(enumerate(results))
    for original, call in zip(sent, calls, strict=True):
        if waiting := places[original.id] or places[None]:
            yield replace(left.pop(waiting.popleft()), tool_call_id=call.id, name=call.name)
    yield from (Message("user", result_as_text(result)) for result in left.values())
