"""Every tool-call format on our own template, with its markers as control tokens and as text."""

import jsonschema
import pytest

from stoker.chat.tool_formats import TOOL_CALL_FORMATS
from tests.chat.rig import END, call, calls_in, own_rig, tool
from tests.chat.templates import TEMPLATES
from tests.chat.test_families import CALLS, OPENING, TOOLS, turn_with

ASKING = {"messages": OPENING, "tools": TOOLS}
call_formates = pytest.mark.parametrize("name", TEMPLATES)
both_ways = pytest.mark.parametrize("special", [True, False], ids=["controls", "text"])


def as_written(rig, turn):
    """The reply that the template shows for an assistant's turn, after any reasoning."""
    prompt = rig.prompt(messages=OPENING + turn, tools=TOOLS)
    reply = prompt.text.partition("[assistant]")[2].removeprefix(">>>").partition(END)[0]
    expected = rig.prompt(**ASKING).expectation
    return ("Hm." + expected.thinking.closing if expected.stage == "in_reasoning" else "") + reply


def call_format_of(rig):
    return rig.prompt(**ASKING).expectation.call_format


def test_each_call_format_has_a_template_and_is_found_in_it():
    found = [type(call_format_of(own_rig(name))).__name__ for name in TEMPLATES]
    assert (
        found
        == list(TEMPLATES)
        == [type(call_format).__name__ for call_format in TOOL_CALL_FORMATS]
    )


@call_formates
@both_ways
def test_what_the_template_writes_is_accepted_and_read_back(name, special):
    rig = own_rig(name, special)
    calls = [CALLS[1], ("now", {}), CALLS[0]] if call_format_of(rig).parallel else CALLS[:1]
    reply = as_written(rig, turn_with(calls))
    assert rig.accepts(reply, **ASKING), reply
    assert not rig.accepts(reply, **ASKING, tool_choice="none")
    choice = rig.parse(reply, **ASKING)
    assert (calls_in(choice), choice.joined("text"), choice.reason) == (calls, "", "tool_calls")


@call_formates
@both_ways
def test_an_answer_comes_without_the_markers_around_it(name, special):
    rig, answer = own_rig(name, special), "1 < 2, as <b>all</b> know."
    reply = as_written(rig, [{"role": "assistant", "content": answer}])
    for body in ({}, {"tools": TOOLS[2:]}, {"tools": TOOLS[2:], "tool_choice": "none"}):
        assert not body or rig.accepts(reply, **body), reply
        assert rig.parse(reply, **body).joined("text") == answer


@call_formates
def test_a_call_that_does_not_fit_its_schema_cannot_be_written(name):
    rig = own_rig(name)
    for wrong in (("weather", {}), ("weather", {"city": "Bern", "days": 10}), ("later", {})):
        assert not rig.accepts(as_written(rig, turn_with([wrong])), **ASKING)


@call_formates
def test_whatever_a_model_writes_a_required_call_fits_its_schema(name):
    rig = own_rig(name, list(TEMPLATES).index(name) % 2 == 0)
    properties = {"text": {"type": "string", "maxLength": 9}, "flag": {"type": ["boolean", "null"]}}
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    body = {"tool_choice": "required", "parallel_tool_calls": False, "thinking_budget": 5}
    choice, *_ = rig.generate(rig.babbling(), tools=[tool("f", **schema)], seed=0, **body)
    [(_, arguments)] = calls_in(choice)
    jsonschema.validate(arguments, schema)
    assert choice.reason == "tool_calls"


@call_formates
def test_a_formatted_answer_and_a_call_are_told_apart(name):
    rig, answer = own_rig(name), '{"name": "now"}'
    body = {"tools": TOOLS[2:], "response_format": {"type": "json_object"}}
    framed = as_written(rig, [{"role": "assistant", "content": answer}])
    for reply, text, calls in (
        (framed[: framed.index(answer)] + answer, answer, []),
        (as_written(rig, turn_with([("now", {})])), "", [("now", {})]),
    ):
        assert rig.accepts(reply, **body), reply
        choice = rig.parse(reply, **body)
        assert (choice.joined("text"), calls_in(choice)) == (text, calls)


@pytest.mark.parametrize("name", [name for name in TEMPLATES if name not in ("Harmony", "Muse")])
def test_what_we_write_for_a_template_is_read_back(name):
    rig = own_rig(name)
    calls = CALLS if call_format_of(rig).parallel else CALLS[:1]
    reasoning = as_written(rig, [{"role": "assistant", "content": "@"}]).partition("@")[0]
    reply = reasoning * reasoning.startswith("Hm.") + call_format_of(rig).write(calls)
    assert calls_in(rig.parse(reply.removeprefix(">>>"), **ASKING)) == calls


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("DeepSeekV32", "Hm.</think>Looking.\n\n{}"),
        ("Functionary32", "all\nLooking.>>>{}"),
        ("KimiK3", "Hm.<|close|>think<|sep|><|open|>response<|sep|>Looking.{}"),
        ("Muse", " to=user<|message|>Looking.<|eom|><|start|>assistant{}"),
    ],
)
@both_ways
def test_text_may_come_before_a_call(name, reply, special):
    rig = own_rig(name, special)
    text = rig.prompt(messages=OPENING + turn_with([("now", {})]), tools=TOOLS).text
    reply = reply.format(text.partition("[assistant]")[2].removeprefix(">>>").partition(END)[0])
    assert rig.accepts(reply, **ASKING)
    choice = rig.parse(reply, **ASKING)
    assert (choice.joined("text"), calls_in(choice)) == ("Looking.", [("now", {})])


@pytest.mark.parametrize("name", ["SeedOss", "Glm47", "DeepSeekV32"])
def test_a_tag_inside_json_does_not_end_it(name):
    rig = own_rig(name, False)
    place = {"lat": 1, "tags": [call_format_of(rig).after_value]}
    calls = [("weather_map", {"code": "CH1", "place": place})]
    assert calls_in(rig.parse(as_written(rig, turn_with(calls)), **ASKING)) == calls


@pytest.mark.parametrize(
    ("name", "ids"), [("KimiK2", ["functions.now:0", "functions.now:1"]), ("CommandR", ["0", "1"])]
)
def test_results_are_given_the_ids_that_the_model_knows(name, ids):
    turn = [
        {"role": "assistant", "tool_calls": [call("same", "now", {})]},
        {"role": "tool", "tool_call_id": "same", "content": "Late"},
    ]
    text = own_rig(name).prompt(messages=OPENING + turn + turn, tools=TOOLS).text
    assert all(f"[result {each}]Late" in text for each in ids)
