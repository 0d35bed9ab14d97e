"""Work grows no faster than the request. It is counted, and not timed."""

import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.chat import template as templating
from stoker.chat.markers import Markers
from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Message
from tests.chat.rig import Rig, call, own_rig, tool
from tests.chat.templates import TEMPLATES

ONE_SYSTEM_MESSAGE = (
    "{% for m in messages %}"
    "{% if loop.first or m.role != 'system' %}{{ m.content }}{% endif %}{% endfor %}"
)


@pytest.fixture
def work(monkeypatch):
    """Lines run in the chat package, and characters put in messages or searched in a render."""
    done = 0

    def add(count):
        nonlocal done
        done += count

    class Searched(str):
        def __contains__(self, part):
            add(len(self))
            return super().__contains__(part)

    def trace(frame, *_):
        if frame.f_code is Message.__init__.__code__:
            add(len(frame.f_locals["content"]))
        elif frame.f_globals.get("__name__", "").startswith("stoker.chat"):
            add(1)
            return trace
        return None

    def measure(action):
        before, earlier = done, sys.gettrace()
        sys.settrace(trace)
        try:
            action()
        finally:
            sys.settrace(earlier)
        return done - before

    render = templating.Template.render
    monkeypatch.setattr(templating.Template, "render", lambda *given: Searched(render(*given)))
    return measure


def system_messages(count):
    return [{"role": "system", "content": "Be brief."}] * count


def calls_and_results(count):
    calls = [call(f"c{at}", "now", {}) for at in range(count)]
    results = [{"role": "tool", "tool_call_id": each["id"], "content": "Late"} for each in calls]
    return [{"role": "assistant", "tool_calls": calls}, *results[::-1]]


@pytest.mark.parametrize("conversation", [system_messages, calls_and_results])
@pytest.mark.parametrize(
    "source", [TEMPLATES["Hermes"], TEMPLATES["Llama"], ONE_SYSTEM_MESSAGE], ids=range(3)
)
def test_four_times_the_messages_take_four_times_the_work(work, source, conversation):
    rig = Rig(source)
    few, many = (work(lambda n=n: rig.prompt(messages=conversation(n))) for n in (50, 200))
    assert many < 4.5 * few


def test_a_template_that_copies_its_text_at_each_message_is_stopped(monkeypatch):
    monkeypatch.setattr(templating, "MOST_LOOKUPS", 10_000)
    joining = Rig(
        "{% set all = namespace(text='') %}"
        "{% for m in messages %}{% set all.text = all.text ~ m.content %}{% endfor %}{{ all.text }}"
    )
    messages = [{"role": "user", "content": "a" * 1000}] * 200
    assert Rig(ONE_SYSTEM_MESSAGE).prompt(messages=messages).text == "a" * 200_000
    with pytest.raises(InvalidRequestError, match="takes too long"):
        joining.prompt(messages=messages)


def test_reading_a_call_does_not_try_every_tool_at_every_character(work):
    rig, reply = own_rig("Hermes"), '<tool_call>\n{"name": "t0", "arguments": {}}\n</tool_call>'
    one, hundred = (rig.process(tools=[tool(f"t{at}") for at in range(n)]) for n in (1, 100))
    few, many = (work(lambda o=o: rig.read(o, rig.pieces(reply))) for o in (one, hundred))
    assert many - few < 100 * len(reply)


def test_each_tagged_argument_is_given_only_the_definitions_that_it_needs():
    def grammar_size(count):
        properties = {f"p{at}": {"$ref": f"#/$defs/D{at}"} for at in range(count)}
        definitions = {f"D{at}": {"type": "array", "maxItems": at + 1} for at in range(count)}
        tools = [tool("f", properties=properties, **{"$defs": definitions})]
        return len(own_rig("QwenXml").process(tools=tools).engine_requests[0].grammar_spec.grammar)

    assert grammar_size(40) < 4.5 * grammar_size(10)


def test_no_character_is_tried_against_every_control_token():
    pattern = Markers({at: f"<unused{at}>" for at in range(1000)}).pattern
    assert pattern.count("unused") == 1


@given(st.sets(st.text("ab|", min_size=2, max_size=4), min_size=1), st.text("ab|"))
def test_the_longest_control_token_is_found(spellings, text):
    plain = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    pattern = Markers(dict(enumerate(spellings))).pattern
    assert re.findall(pattern, text) == re.findall(plain, text)
