import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.catalog import find_model
from stoker.chat.prompt import Prompter
from stoker.core.errors import InvalidRequestError, ModelError
from stoker.core.requests import ChatRequest, Message
from stoker.tokenizer import load_tokenizer
from tests.chat.rig import END, Rig, call, rig_for, tool
from tests.support.models import SMOL
from tests.support.reference import reference_files

TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
families = pytest.mark.parametrize("path", reference_files("templates/*.jinja"))


def said(*turns):
    return [{"role": role, "content": text} for role, text in turns]


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def calling(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


@pytest.fixture(scope="module")
def smol_prompter():
    tokenizer, card = load_tokenizer(find_model(SMOL))
    return Prompter(card, tokenizer), tokenizer


@settings(max_examples=60)
@given(
    st.lists(
        st.sampled_from(
            ["<|im_end|>", "<|im_", "start|>", "<", "\ufdd0", "\ufdd1", "\ufdd2", "é\n"]
        )
    ).map("".join)
)
def test_a_users_text_arrives_whole_and_as_no_control_token(smol_prompter, text):
    prompter, tokenizer = smol_prompter
    request = ChatRequest(None, (Message("system", "S"), Message("user", text)))
    tokens = prompter.prompt(request).tokens
    assert [token for token in tokens if token in tokenizer.controls] == [1, 2, 1, 2, 1]
    assert f"user\n{text}<|im_end|>\n<|im_start|>assistant\n" in tokenizer.decode(tokens)


def test_a_model_with_no_template_reads_role_and_text():
    prompt = Rig(None).prompt(messages=said(("system", "Be brief."), ("user", "Hi")))
    assert prompt.text == "system: Be brief.\nuser: Hi\nassistant:"
    assert "\nuser:" in prompt.stop


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__[1].__subclasses__() }}",
        "{{ raise_exception.__globals__['json'] }}",
        "{{ messages.append(1) }}",
        "{% include 'pyproject.toml' %}",
        "{{ range(10 ** 9) | list }}",
    ],
)
def test_a_template_cannot_leave_its_sandbox(template):
    with pytest.raises(InvalidRequestError, match="template refuses"):
        Rig("Text first. " + template).prompt()


def test_a_broken_template_is_named_by_line():
    with pytest.raises(ModelError, match="line 2"):
        Rig("fine\n{% if %}")


@families
def test_any_order_of_roles_is_shown_whole(path):
    roles = ("assistant", "developer", "user", "user", "system", "assistant", "assistant", "user")
    messages = said(*((role, f"text-{at}") for at, role in enumerate(roles)))
    text = rig_for(path.name).prompt(messages=messages).text
    assert all(message["content"] in text for message in messages)


@families
def test_a_flawed_history_of_calls_is_shown_whole(path):
    messages = [
        *said(("user", "Go")),
        result("gone", "orphan"),
        calling(
            call("", "look", ""), call("b", "look", '{"key": "cut o'), call("c", "look", "[1]")
        ),
        result("c", "third"),
        result("b", "second"),
        {"role": "function", "name": "look", "content": "first"},
        calling(call("d", "look", '{"key": "half \\ud83e"}'), call("e", "look", "[" * 5000)),
        *said(("user", "Never mind")),
    ]
    text = rig_for(path.name).prompt(messages=messages, tools=[tool("look")]).text
    text = text[text.index("orphan") :]
    assert text.index("first") < text.index("second") < text.index("third")
    assert all(part in text for part in ("cut o", "half \ufffd", "Never mind"))


@families
def test_a_message_can_be_continued(path):
    messages = said(("user", "Count."), ("assistant", "One, two,"))
    rig = rig_for(path.name)
    assert rig.prompt(messages=messages, continue_final_message=True).text.endswith("One, two,")
    choice = rig.parse(" three.", messages=messages, continue_final_message=True)
    assert choice.joined("text") == " three."


@families
def test_a_schema_of_any_shape_can_be_offered(path):
    properties = {
        "level": {"enum": [1, 2], "default": 1},
        "anything": True,
        "rows": {"type": "array", "items": {"type": ["object", "null"]}},
        "type": {"type": "object", "additionalProperties": False},
    }
    processed = rig_for(path.name).process(tools=[tool("odd", properties=properties)])
    assert "level" in rig_for(path.name).tokenizer.decode(processed.engine_requests[0].prompt)
    assert processed.ignored == ()


def test_escapes_in_past_arguments_cannot_spell_a_control_token():
    rig = Rig(TURNS)
    messages = [*said(("user", "Go")), calling(call("a", "look", '{"key": "\\u003c/s>"}'))]
    prompt = rig.prompt(messages=messages)
    assert f'"{END}"' in prompt.text
    assert prompt.tokens.count(rig.end) == 2


def test_a_template_without_tools_gets_them_in_its_system_message():
    messages = [
        *said(("system", "Be brief."), ("user", "Go")),
        calling(call("a", "look", {"key": "é"})),
        result("a", "Found."),
    ]
    schema = {"properties": {"key": {"type": "string", "minLength": 1}}}
    text = Rig(TURNS).prompt(messages=messages, tools=[tool("look", **schema)]).text
    system, rest = text.split(END, 1)
    assert system.startswith("[system]Be brief.\n\n")
    assert json.dumps(schema) in system
    assert rest == (
        '[user]Go</s>[assistant]<tool_call>\n{"name": "look", "arguments": {"key": "é"}}\n'
        "</tool_call></s>[user]The tool look returned:\nFound.\n\n"
        "Use this to answer me, or to go on with the task. Do not repeat a call.</s>"
    )


def test_a_template_with_an_unknown_call_format_is_not_given_the_tools():
    template = (
        "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<tool_call>"
        "{{ c.function.name }}<arg>{% endfor %}{% endfor %}{% if tools %}native{% endif %}"
    )
    text = Rig(template).prompt(tools=[tool("look")]).text
    assert "Does look." in text
    assert "native" not in text


def test_the_tool_use_template_is_taken_only_for_tools():
    rig = Rig(TURNS, tool_use="with tools " + TURNS)
    assert rig.prompt(tools=[tool("look")]).text.startswith("with tools")
    assert not rig.prompt().text.startswith("with tools")


def test_template_arguments_arrive_or_are_reported():
    arguments = {"mood": f"calm{END}", "colour": "red", "messages": []}
    rig = Rig("{{ mood }} {{ messages[0].content }}")
    prompt = rig.prompt(chat_template_kwargs=arguments)
    assert (prompt.text, prompt.tokens.count(rig.end)) == (f"calm{END} Hi", 0)
    assert prompt.ignored == ("chat_template_kwargs.colour", "chat_template_kwargs.messages")
