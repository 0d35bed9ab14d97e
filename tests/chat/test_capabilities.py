"""Each part that a template has is used, and only what it lacks is filled in."""

import pytest

from tests.chat.rig import END, Rig, call, calls_in, tool
from tests.chat.templates import DEEPSEEK_CALLS, LISTING, template

LOOK = [tool("look")]
HISTORY = [
    {"role": "user", "content": "Go"},
    {"role": "assistant", "content": "Well.", "tool_calls": [call("a", "look", {"key": "é"})]},
    {"role": "tool", "tool_call_id": "a", "content": "Found."},
]
CALL = '<tool_call>\n{"name": "look", "arguments": {"key": "é"}}\n</tool_call>'
TEACHING = '{% if tools %}{{ tools }} Write <tool_call>\n{"name": NAME, ...{% endif %}'
ANY_ROLE = "{% for m in messages %}[{{ m.role | upper }}]{{ m.content }}</s>{% endfor %}"


def test_a_template_that_teaches_calls_but_writes_none_keeps_its_own_prompt():
    text = Rig(template("", before=TEACHING)).prompt(messages=HISTORY, tools=LOOK).text
    listing, turns = text.split("[user]")
    assert "Does look." in listing
    assert "[system]" not in listing
    assert turns == f"Go{END}[assistant]Well.\n{CALL}{END}[result a]Found.{END}[assistant]"


def test_a_template_that_only_lists_tools_is_told_how_to_call_them():
    text = Rig(LISTING + ANY_ROLE).prompt(messages=HISTORY, tools=LOOK).text
    assert text.startswith("[tools]")
    assert text.count("Does look.") == 1
    assert "[SYSTEM]If a tool is needed, write:\n<tool_call>" in text
    assert text.endswith(f"[TOOL]Found.{END}")


def test_results_keep_their_role_only_where_the_template_knows_it():
    knowing, printing = Rig(template("", before="")), Rig(ANY_ROLE)
    assert "[result a]Found." in knowing.prompt(messages=HISTORY, tools=LOOK).text
    assert "[USER]The tool look returned" in printing.prompt(messages=HISTORY, tools=LOOK).text


def test_results_that_would_pass_for_the_users_words_are_marked():
    as_user = ANY_ROLE.replace("m.role", "m.role | replace('tool', 'user')")
    tagged = "<tool_response>\nGone.\n</tool_response>"
    messages = [
        HISTORY[0],
        {"role": "assistant", "tool_calls": [call(each, "look", {}) for each in "ab"]},
        HISTORY[2],
        {"role": "tool", "tool_call_id": "b", "content": tagged},
    ]
    trained = Rig(TEACHING + as_user).prompt(messages=messages, tools=LOOK).text
    assert trained.endswith(f"[USER]<tool_response>\nFound.\n</tool_response>\n{tagged}{END}")
    untrained = Rig(LISTING + as_user).prompt(messages=messages, tools=LOOK).text
    assert "[USER]The tool look returned:\nFound." in untrained


@pytest.mark.parametrize(
    ("system", "turns"), [("Be brief.", HISTORY[:1]), ("Use look.", HISTORY[:1]), ("", HISTORY)]
)
def test_tools_that_a_template_leaves_out_of_one_prompt_are_filled_in(system, turns):
    before = f"{{% if messages[0].role != 'system' %}}{TEACHING}{{% endif %}}"
    messages = [{"role": "system", "content": system}, *turns]
    text = Rig(template("", before=before)).prompt(messages=messages, tools=LOOK).text
    assert "Does look." in text


def test_calls_that_a_template_writes_only_without_content_are_found_and_shown():
    calls = DEEPSEEK_CALLS.replace(
        "call.function.arguments | tojson", "'' + call.function.arguments"
    )
    rig = Rig(template(f"{{% if message.content is none %}}{calls}{{% endif %}}", before=""))
    tools = [tool("look", properties={"key": {"type": "string"}})]
    text = rig.prompt(messages=HISTORY, tools=tools).text
    reply = text.partition("[assistant]")[2].partition(END)[0]
    assert "<tool_call>" not in text
    assert rig.accepts(reply, tools=tools)
    assert calls_in(rig.parse(reply, tools=tools)) == [("look", {"key": "é"})]


def test_a_template_that_refuses_an_empty_answer_is_given_a_space():
    refusal = "{% if not m.content %}{{ raise_exception('Empty') }}{% endif %}{% endfor %}"
    rig = Rig(ANY_ROLE.replace("{% endfor %}", refusal))
    messages = [HISTORY[0], {"role": "assistant", "content": ""}, HISTORY[0]]
    assert f"[ASSISTANT] {END}" in rig.prompt(messages=messages).text


@pytest.mark.parametrize(
    ("name", "on", "off"),
    [
        ("enable_thinking", True, False),
        ("thinking", True, False),
        ("reasoning", True, False),
        ("thinking_mode", "enabled", "disabled"),
        ("thinking_budget", -1, 0),
    ],
)
def test_reasoning_is_switched_by_the_variable_that_the_template_reads(name, on, off):
    rig = Rig(f"({{{{ {name} }}}})")
    assert rig.prompt().text == "()"
    assert rig.prompt(reasoning_effort="high").text == f"({on})"
    assert rig.prompt(reasoning_effort="none").text == f"({off})"
    assert rig.prompt(reasoning_effort="none", chat_template_kwargs={name: on}).text == f"({on})"


def test_a_templates_own_variable_is_not_taken_for_a_switch():
    rig = Rig(
        "{% for m in messages %}{% if m.role == 'assistant' %}"
        "{% if m.thinking %}{% set thinking = m.thinking %}{% endif %}{{ thinking }}"
        "{% endif %}{{ m.content }}{% endfor %}"
    )
    messages = [HISTORY[0], {"role": "assistant", "content": "Gone"}, HISTORY[0]]
    assert rig.prompt(messages=messages, reasoning_effort="high").text == "GoGoneGo"


def test_text_beside_a_call_goes_where_a_template_has_room_for_it():
    source = (
        "{% for m in messages %}{% for c in m.tool_calls %}{{ m.tool_plan }}<tool_call>\n"
        "{{ c.function | tojson }}\n</tool_call>{% else %}{{ m.content }}{% endfor %}{% endfor %}"
    )
    assert f"Well.{CALL}" in Rig(source).prompt(messages=HISTORY, tools=LOOK).text
