import numpy as np
import pytest

from tests.chat.rig import END, call, calls_in, own_rig, tool

TOOLS = [tool("now"), tool("here")]
NOW, HERE = (
    f'<tool_call>\n{{"name": "{name}", "arguments": {{}}}}\n</tool_call>'
    for name in ("now", "here")
)
REPLIES = {
    "text": "It is late.",
    "now": NOW,
    "here": HERE,
    "both": f"{NOW}\n{HERE}",
    "mixed": f"Well.\n{NOW}",
}
ONLY_NOW = [{"type": "function", "function": {"name": "now"}}]


def allowing(mode):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": ONLY_NOW}}


@pytest.mark.parametrize("special", [True, False], ids=["controls", "text"])
@pytest.mark.parametrize(
    ("body", "allowed"),
    [
        ({}, "text now here both mixed"),
        ({"parallel_tool_calls": False}, "text now here mixed"),
        ({"tool_choice": "none"}, "text"),
        ({"tool_choice": "required"}, "now here both"),
        ({"tool_choice": ONLY_NOW[0]}, "now"),
        ({"tool_choice": allowing("auto")}, "text now mixed"),
        ({"tool_choice": allowing("required")}, "now"),
    ],
)
def test_each_choice_allows_just_what_it_says(special, body, allowed):
    rig = own_rig("Hermes", special)
    accepted = [name for name, reply in REPLIES.items() if rig.accepts(reply, tools=TOOLS, **body)]
    assert accepted == allowed.split()


@pytest.mark.parametrize("special", [True, False], ids=["controls", "text"])
@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("Llama", '<|python_tag|>{"name": "say", "parameters": {"text": "it\'s\\n"}}'),
        ("Llama", '{"type": "function", "name": "say", "parameters": {"text": "it\'s\\n"}}'),
        ("MistralList", '[TOOL_CALLS][{"name": "say", "arguments": {"text": "it\'s\\n"}}]'),
        ("Pythonic", '<|tool_call_start|>[say(text="it\'s\\n")]<|tool_call_end|>'),
        ("Pythonic", "<|tool_call_start|>[say(text='it\\'s\\n')]<|tool_call_end|>"),
        ("Gemma", '<|tool_call>call:say{text:<|"|>it\'s\n<|"|>}<tool_call|><|tool_response>'),
    ],
)
def test_models_also_write_calls_that_their_templates_would_not(name, reply, special):
    rig, tools = own_rig(name, special), [tool("say", properties={"text": {"type": "string"}})]
    assert rig.accepts(reply, tools=tools)
    choice = rig.parse(reply, tools=tools)
    assert (calls_in(choice), choice.joined("text")) == ([("say", {"text": "it's\n"})], "")


@pytest.mark.parametrize("special", [True, False], ids=["controls", "text"])
@pytest.mark.parametrize("trigger", ["<|tool_call|>", "<tool_call>"])
def test_granite_may_begin_its_calls_in_either_way(trigger, special):
    rig = own_rig("Granite3", special)
    calls = trigger + '[{"name": "now", "arguments": {}}, {"name": "here", "arguments": {}}]'
    for before, body in (
        ("", {}),
        ("Well.", {}),
        ("<think>Hm.</think><response>Well.", {}),
        ("", {"tool_choice": "required"}),
        ("", {"response_format": {"type": "json_object"}}),
    ):
        assert rig.accepts(before + calls, tools=TOOLS, **body)
        choice = rig.parse(before + calls, tools=TOOLS, **body)
        assert calls_in(choice) == [("now", {}), ("here", {})]
        assert choice.joined("text") == before.rpartition(">")[2]
        assert not rig.accepts(before + calls.replace("here", "later"), tools=TOOLS, **body)
    assert not rig.accepts(calls, tools=TOOLS, tool_choice="none")


@pytest.mark.parametrize("special", [True, False], ids=["controls", "text"])
@pytest.mark.parametrize("before", ["", "\n", "<think>Hm.</think>\n\n", "<think></think>\n\n\n"])
def test_an_answer_that_begins_as_a_call_with_no_tags_is_a_call(before, special):
    rig, bare = own_rig("Hermes", special), before + '{"name": "here", "arguments": {}}'
    assert rig.accepts(bare, tools=TOOLS)
    assert not rig.accepts(bare.replace("{}", '{"key": 1}'), tools=TOOLS)
    choice = rig.parse(bare, tools=TOOLS)
    assert (calls_in(choice), choice.joined("text")) == ([("here", {})], "")
    assert choice.reason == "tool_calls"
    for answer in (bare.replace("here", "Ada"), before + '{"name": "here", "age": 1}'):
        assert rig.accepts(answer, tools=TOOLS)
        assert rig.parse(answer, tools=TOOLS).joined("text").strip() == answer[len(before) :]


def test_a_model_that_may_not_call_sees_tools_only_once_it_has_used_them():
    rig = own_rig("Hermes")
    assert rig.prompt(tools=TOOLS, tool_choice="none").text == rig.prompt().text
    history = [
        {"role": "assistant", "tool_calls": [call("a", "now", {})]},
        {"role": "tool", "tool_call_id": "a", "content": "Late"},
    ]
    for messages in (history, [*history, {"role": "user", "content": "Go"}]):
        free, forbidden = (
            rig.prompt(messages=messages, tools=TOOLS, tool_choice=each).text
            for each in ("auto", "none")
        )
        assert forbidden == free.replace("[user]Go", "[user]Go\n\nAnswer without calling a tool.")


@pytest.mark.parametrize("special", [True, False], ids=["controls", "text"])
@pytest.mark.parametrize(
    ("ranking", "tool_choice", "reason"),
    [
        (["It", NOW, "{}"], "auto", "stop"),
        ([NOW, "It", "{}"], "auto", "tool_calls"),
        (["It", "{}", NOW], "required", "tool_calls"),
    ],
)
def test_a_model_that_wants_prose_gets_the_format_and_not_a_call(
    ranking, tool_choice, reason, special
):
    rig = own_rig("Hermes", special)

    def logits_after(reply):
        logits = np.zeros(rig.tokenizer.size, np.float32)
        for logit, text in zip((10, 20, 30), ranking[::-1], strict=True):
            if text.startswith(reply):
                logits[rig.tokenizer.encode((text + END)[len(reply) :], controls=True)[0]] = logit
        return logits

    body = {"tools": TOOLS, "tool_choice": tool_choice, "response_format": {"type": "json_object"}}
    choice, *_ = rig.generate(logits_after, temperature=0, max_tokens=99, **body)
    assert (choice.reason, choice.joined("text")) == (reason, "{}" * (reason == "stop"))


def test_a_marker_inside_a_formatted_answer_is_part_of_it():
    answer = '{"how": "write <tool_call>"}'
    body = {"tools": TOOLS, "response_format": {"type": "json_object"}}
    rig = own_rig("Hermes", False)
    assert rig.accepts(answer, **body)
    assert rig.parse(answer, **body).joined("text") == answer


def test_a_call_that_a_stop_string_cuts_off_is_not_offered_as_whole():
    choice = own_rig("Hermes").parse(NOW.partition("}")[0], tools=TOOLS)
    assert choice.reason == "stop"


def test_without_tools_a_marker_is_just_text():
    rig = own_rig("Hermes", False)
    assert rig.accepts(NOW, thinking_budget=9)
    assert rig.parse(NOW, thinking_budget=9).joined("text") == NOW
