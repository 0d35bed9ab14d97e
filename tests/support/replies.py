"""Event streams for testing dialects without a model, and reading what a dialect makes of them."""

import json
from itertools import pairwise

from hypothesis import strategies as st

from stoker.core.events import (
    Block,
    BlockClosed,
    BlockOpened,
    ChoiceFinished,
    Delta,
    Finished,
    Started,
    Timings,
    Usage,
)

TEXT = Block("text")
REASONING = Block("reasoning")
USAGE = Usage(prompt_tokens=30, completion_tokens=9, cached_tokens=16, reasoning_tokens=2)


def call(name):
    return Block("tool_call", f"call_{name}", name)


def reply_events(*blocks, reason="stop", stop_string=None):
    """Each block is a `Block` and its pieces of text."""
    events = [Started("model", USAGE.prompt_tokens)]
    for block, pieces in blocks:
        events += [BlockOpened(0, block), *(Delta(0, piece) for piece in pieces), BlockClosed(0)]
    return [*events, ChoiceFinished(0, reason, stop_string), Finished(USAGE, Timings())]


def named_events(raw):
    """The data of each server-sent event, whose name must be its type."""
    events = []
    for frame in raw.decode().removesuffix("\n\n").split("\n\n"):
        name, data = frame.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def streamed(responder, events):
    return b"".join(frame for event in events for frame in responder.stream(event))


@st.composite
def in_pieces(draw, texts):
    text = draw(texts)
    cuts = draw(st.sets(st.integers(0, len(text))))
    return [text[start:end] for start, end in pairwise(sorted({0, len(text), *cuts}))]


def any_blocks(*tool_names):
    """Calls take `{"input": TEXT}`, with or without escapes."""
    arguments = st.builds(
        json.dumps, st.fixed_dictionaries({"input": st.text()}), ensure_ascii=st.booleans()
    )
    writing = st.tuples(st.sampled_from([TEXT, REASONING]), in_pieces(st.text(min_size=1)))
    calls = st.tuples(st.sampled_from([*map(call, tool_names)]), in_pieces(arguments))
    return st.lists(writing | calls, max_size=4)


def json_like(*words):
    """Garbage that uses an API's own words, and so gets past the first check."""
    word = st.sampled_from(words)
    return st.recursive(
        word | st.none() | st.booleans() | st.integers(-1, 2),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(word, inner, max_size=4),
        max_leaves=6,
    )
