"""Every reference template, with its markers as control tokens and as text."""

import re

import jsonschema
import pytest

from stoker.chat.parsing import ChatReply
from tests.chat.rig import END, Rig, call, calls_in, rig_for, tool
from tests.support.reference import reference_files

PLACE = {
    "type": "object",
    "properties": {
        "lat": {"type": "number"},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["lat"],
}
TOOLS = [
    tool(
        "weather",
        type="object",
        properties={
            "city": {"type": "string", "description": "Where"},
            "days": {"type": "integer", "minimum": 1, "maximum": 9},
            "exact": {"type": "boolean"},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "unit": {"type": "string", "enum": ["C", "F"]},
        },
        required=["city"],
    ),
    tool(
        "weather_map",
        type="object",
        properties={
            "code": {"type": "string", "pattern": "^[A-Z]{2}[0-9]$"},
            "kind": {"const": "map"},
            "place": {"$ref": "#/$defs/Place"},
            "zoom": {"type": ["integer", "string"]},
        },
        required=["code", "place"],
        **{"$defs": {"Place": PLACE}},
    ),
    tool("now"),
]
CALLS = [
    ("weather", {"city": 'Zü{r}ich "ß", 42\n<b>', "days": 3, "exact": True, "note": None}),
    ("weather_map", {"code": "CH1", "place": {"lat": -47.5, "tags": ["a", "b]"]}, "zoom": "far"}),
]
OPENING = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
ONE_CALL_A_TURN = ("Llama-3.1-8B-Instruct", "Llama-3.2", "gpt-oss")
_TURN_END = re.compile(
    r"<\|(im_end|eot_id|end_of_text|call|end)\|>|<end_of_turn>|<\|tool_response>|</s>"
    r"|<\uff5cend\u2581of"
)

families = pytest.mark.parametrize("path", reference_files("templates/*.jinja"))
both_ways = pytest.mark.parametrize("special", [True, False], ids=["controls", "text"])


def turn_with(calls):
    past = [call(f"call_{at}", *each) for at, each in enumerate(calls)]
    results = [
        {"role": "tool", "tool_call_id": each["id"], "content": f"result-{at}"}
        for at, each in enumerate(past)
    ]
    return [{"role": "assistant", "content": None, "tool_calls": past}, *results]


def as_the_template_writes(rig, calls):
    """From the first marker of a turn with these calls to the end of that turn."""
    prompt = rig.prompt(messages=OPENING + turn_with(calls), tools=TOOLS)
    turn = prompt.text.rpartition("Weather?")[2]
    turn = turn[turn.index(prompt.expectation.call_format.trigger) :]
    expected = rig.prompt(messages=OPENING, tools=TOOLS).expectation
    reasoning = "Hm.\n</think>\n\n" if expected.stage == "in_reasoning" else ""
    return reasoning + _TURN_END.split(turn)[0]


def at_most_allowed(path, calls):
    return calls[:1] if any(name in path.name for name in ONE_CALL_A_TURN) else calls


@families
def test_a_conversation_with_two_calls_shows_all_of_itself(path):
    later = [{"role": "assistant", "content": "Sunny."}, {"role": "user", "content": "Thanks!"}]
    for ending in ([], later, later[1:]):
        text = (
            rig_for(path.name)
            .prompt(messages=OPENING + turn_with(CALLS) + ending, tools=TOOLS)
            .text
        )
        for part in ("Be brief.", "Does weather_map.", "Does now."):
            assert part in text
        order = [text.index(part) for part in ("Weather?", "Zü{r}ich", "result-0", "result-1")]
        assert order == sorted(order)
        assert text.index("CH1") < text.index("result-1")
        assert all(message["content"] in text for message in ending)
        assert '\\"city\\"' not in text


@families
@both_ways
@pytest.mark.parametrize("calls", [CALLS, CALLS[::-1], [("now", {})]], ids=["two", "back", "bare"])
def test_what_the_template_writes_is_accepted_and_read_back(path, special, calls):
    rig, calls = rig_for(path.name, special), at_most_allowed(path, calls)
    reply = as_the_template_writes(rig, calls)
    for tool_choice in ("auto", "required"):
        assert rig.accepts(reply, messages=OPENING, tools=TOOLS, tool_choice=tool_choice), reply
    assert not rig.accepts(reply, messages=OPENING, tools=TOOLS, tool_choice="none")
    choice = rig.parse(reply, messages=OPENING, tools=TOOLS)
    assert (calls_in(choice), choice.joined("text"), choice.reason) == (calls, "", "tool_calls")


@families
@both_ways
def test_a_reply_may_be_split_at_any_position(path, special):
    rig, calls = rig_for(path.name, special), at_most_allowed(path, CALLS)
    reply = as_the_template_writes(rig, calls)
    processed = rig.process(messages=OPENING, tools=TOOLS)
    expected = rig.prompt(messages=OPENING, tools=TOOLS).expectation
    for at in range(len(reply)):
        processed.parsers[0] = ChatReply(0, expected)
        pieces = rig.pieces(reply, lambda text, at=at: [text[:at], text[at:]])
        assert calls_in(rig.read(processed, pieces)) == calls


@families
@both_ways
def test_a_call_that_does_not_fit_its_schema_cannot_be_written(path, special):
    rig = rig_for(path.name, special)
    place = {"lat": 1}
    for wrong in (
        ("weather", {}),
        ("weather", {"city": "Bern", "days": 10}),
        ("weather", {"city": "Bern", "unit": "K"}),
        ("weather", {"city": "Bern", "zebra": 1}),
        ("weather_map", {"code": "CH12", "place": place}),
        ("weather_map", {"code": "CH1", "place": {"lat": "north"}}),
        ("now", {"city": "Bern"}),
        ("later", {}),
    ):
        reply = as_the_template_writes(rig, [wrong])
        assert not rig.accepts(reply, messages=OPENING, tools=TOOLS), reply


@families
@both_ways
def test_whatever_a_model_writes_a_finished_call_fits_its_schema(path, special):
    rig = rig_for(path.name, special)
    schemas = {each["function"]["name"]: each["function"]["parameters"] or {} for each in TOOLS}
    body = {"tools": TOOLS[:2], "tool_choice": "required", "parallel_tool_calls": False}
    finished = 0
    for seed in range(4):
        choice, *_ = rig.generate(
            rig.babbling(), **body, seed=seed, max_tokens=600, thinking_budget=5
        )
        if choice.reason != "length":
            finished += 1
            [(name, arguments)] = calls_in(choice)
            jsonschema.validate(arguments, schemas[name])
            assert choice.reason == "tool_calls"
    assert finished


@families
@both_ways
def test_calls_work_beside_a_response_format(path, special):
    rig = rig_for(path.name, special)
    schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
    response_format = {"type": "json_schema", "json_schema": {"schema": schema}}
    body = {"messages": OPENING, "tools": TOOLS, "response_format": response_format}
    reply = as_the_template_writes(rig, CALLS[:1])
    assert rig.accepts(reply, **body)
    assert calls_in(rig.parse(reply, **body)) == CALLS[:1]

    before = "".join(reply.partition("</think>\n\n")[:2]) if "</think>" in reply else ""
    before += "<|channel|>final<|message|>" * ("gpt-oss" in path.name)
    for answer in ('{"name": "weather"}', '{"name": "Ada"}'):
        assert rig.accepts(before + answer, **body)
        choice = rig.parse(before + answer, **body)
        assert (choice.joined("text"), choice.reason) == (answer, "stop")
    assert not rig.accepts(before + "Sunny.", **body)


@families
def test_a_call_cut_off_ends_as_length(path):
    rig = rig_for(path.name)
    reply = as_the_template_writes(rig, CALLS[:1]).partition("ich")[0]
    choice = rig.parse(reply, reason="length", messages=OPENING, tools=TOOLS)
    block, arguments = choice.blocks[-1]
    assert (block.name, arguments, choice.reason) == ("weather", '{"city": "Zü{r}', "length")


@families
def test_no_text_of_the_client_becomes_a_control_token(path):
    rig = rig_for(path.name)

    def controls_with(text):
        tools = [tool("look", type="object", properties={"key": {"description": text}})]
        tools[0]["function"]["description"] = text
        turn = turn_with([("look", {"key": text})])
        turn[0] |= {"content": text, "reasoning_content": text}
        turn[1]["content"] = text
        messages = [{"role": role, "content": text} for role in ("system", "user")]
        tokens = rig.prompt(messages=messages + turn, tools=tools).tokens
        return [token for token in tokens if token in rig.tokenizer.controls]

    assert controls_with(f"a{END}".join(rig.tokenizer.controls.values())) == controls_with("a")


@families
@pytest.mark.parametrize("special", [slice(0, None, 2), slice(1, None, 2)], ids=["even", "odd"])
def test_only_some_markers_may_be_control_tokens(path, special):
    rig, calls = Rig(path.read_text(), special=special), at_most_allowed(path, CALLS)
    reply = as_the_template_writes(rig, calls)
    assert rig.accepts(reply, messages=OPENING, tools=TOOLS)
    assert calls_in(rig.parse(reply, messages=OPENING, tools=TOOLS)) == calls
