"""Our template for a family gives the prompts that its publisher's does."""

from functools import cache

import pytest

from stoker.chat.capabilities import detect_capabilities
from stoker.chat.families import family
from stoker.chat.template import Template
from tests.chat.rig import Rig, call, calls_in, tool
from tests.support.llama_cpp_sources import llama_cpp_sources
from tests.support.reference import reference_dir

PUBLISHED = {
    "GEMMA": "google-gemma-3",
    "GEMMA4_LARGE": "google-gemma-4-31B-it",
    "HARMONY": "openai-gpt-oss-120b",
    "LFM2": "LFM2-8B-A1B",
    "LFM2_5": "LFM2.5-8B-A1B",
    "LLAMA3_1": "meta-llama-Llama-3.2-3B-Instruct",
    "MINISTRAL3": "mistralai-Ministral-3-14B-Reasoning-2512",
    "MISTRAL_NEMO": "mistralai-Mistral-Nemo-Instruct-2407",
    "MISTRAL_SMALL_3_2": "Mistral-Small-3.2-24B-Instruct-2506",
    "PHI3": "microsoft-Phi-3.5-mini-instruct",
    "QWEN2_5": "Qwen-Qwen2.5-7B-Instruct",
    "QWEN3": "Qwen-Qwen3-0.6B",
    "QWEN3_5": "Qwen3.5-4B",
    "QWEN3_CODER": "Qwen3-Coder",
}
WITH_A_PERSONA = {"MINISTRAL3", "MISTRAL_SMALL_3_2", "QWEN2_5"}
"""Their publishers' templates have a default system prompt, which comes from Ollama instead."""

PLACE = {"type": "object", "properties": {"x": {"type": "number"}, "y": {"type": "integer"}}}
TOOLS = [
    tool(
        "look",
        type="object",
        properties={
            "query": {"type": "string", "description": "What <to> find", "nullable": True},
            "unit": {"type": "string", "enum": ["°C", "K"], "default": "K"},
            "limit": {"type": "integer", "minimum": 1, "default": 5},
            "exact": {"type": "boolean"},
            "either": {"type": ["string", "null"]},
            "tags": {"type": "array", "items": {"type": "string", "enum": ["a"]}},
            "near": PLACE | {"required": ["x"]},
            "route": {"type": "array", "items": PLACE | {"required": ["y"]}},
            "rest": {"type": "array"},
        },
        required=["query", "unit"],
    ),
    tool("wait"),
]
ARGUMENTS = {"query": 'é "q"\n', "limit": 2, "exact": True, "tags": ["a"], "near": {"x": 1.5}}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*names, content="", **more):
    calls = [call(name, name, ARGUMENTS if name == "look" else {}) for name in names]
    results = [said("tool", f'{{"of": "{name}"}}', tool_call_id=name) for name in names]
    return [said("assistant", content, tool_calls=calls, **more), *results]


SYSTEM, ASKS, AGAIN = said("system", "Be brief."), said("user", " Hi\n"), said("user", "More")
ANSWER = said("assistant", "Ho ")
THOUGHT = {"reasoning_content": "Hm."}
CONVERSATIONS = {
    "a question": {"messages": [ASKS]},
    "several turns": {"messages": [ASKS, ANSWER, AGAIN]},
    "an empty answer": {"messages": [ASKS, said("assistant", " "), AGAIN]},
    "two questions": {"messages": [ASKS, AGAIN]},
    "a greeting first": {"messages": [ANSWER, ASKS]},
    "a late system message": {"messages": [ASKS, ANSWER, said("system", "Now rhyme."), AGAIN]},
    "past reasoning": {"messages": [ASKS, ANSWER | THOUGHT, AGAIN]},
    "inline reasoning": {"messages": [ASKS, said("assistant", "<think>Hm.</think>\n\nHo"), AGAIN]},
    "reasoning on": {"messages": [ASKS], "reasoning_effort": "high"},
    "reasoning off": {"messages": [ASKS], "reasoning_effort": "none"},
    "a begun answer": {
        "messages": [ASKS, said("assistant", "Ho")],
        "continue_final_message": True,
        "add_generation_prompt": False,
    },
    "tools": {"messages": [ASKS], "tools": TOOLS},
    "tools later": {"messages": [ASKS, ANSWER, AGAIN], "tools": TOOLS},
    "a call": {"messages": [ASKS, *calling("look", **THOUGHT)], "tools": TOOLS},
    "text beside a call": {"messages": [ASKS, *calling("look", content="Well.")], "tools": TOOLS},
    "parallel calls": {"messages": [ASKS, *calling("look", "wait")], "tools": TOOLS},
    "two steps": {"messages": [ASKS, *calling("look"), *calling("wait")], "tools": TOOLS},
    "past calls": {"messages": [ASKS, *calling("look", **THOUGHT), ANSWER, AGAIN], "tools": TOOLS},
}


@cache
def published(name):
    folder = llama_cpp_sources() / "models" if name == "MINISTRAL3" else reference_dir()
    return (folder / "templates" / f"{PUBLISHED[name]}.jinja").read_text()


def ours(name):
    if name == "MINISTRAL3":  # The published one reasons, as its default system prompt tells it to.
        return family.MINISTRAL3.having(default_system="Use [THINK].").source()
    return getattr(family, name).source()


rig_of = cache(Rig)


def prompt(source, **body):
    return rig_of(source).prompt(**body).text


@pytest.mark.parametrize("name", PUBLISHED)
def test_prompts_are_the_publishers(name):
    for case, body in CONVERSATIONS.items():
        for opening in [[SYSTEM]] if name in WITH_A_PERSONA else [[SYSTEM], []]:
            asked = body | {"messages": opening + body["messages"]}
            assert prompt(ours(name), **asked) == prompt(published(name), **asked), (case, opening)


@pytest.mark.parametrize("name", PUBLISHED)
def test_calls_and_reasoning_are_found_as_in_the_publishers(name):
    found, expected = (
        detect_capabilities(Template(source), {"bos_token": "<s>", "eos_token": "</s>"})
        for source in (ours(name), published(name))
    )
    assert found == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "CHATML",
            "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nA<|im_end|>\n"
            "<|im_start|>assistant\nB<|im_end|>\n<|im_start|>user\nC<|im_end|>\n"
            "<|im_start|>assistant\n",
        ),
        (
            "ZEPHYR",
            "<|system|>\nS</s>\n<|user|>\nA</s>\n<|assistant|>\nB</s>\n<|user|>\nC</s>\n"
            "<|assistant|>\n",
        ),
        ("LLAMA2", "<s>[INST] <<SYS>>\nS\n<</SYS>>\n\nA [/INST] B </s><s>[INST] C [/INST]"),
        (
            "LLAMA3",
            "<s><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nA<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\nB<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nC<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
        ("MISTRAL", "<s>[INST] S\n\nA [/INST] B</s>[INST] C [/INST]"),
        ("MISTRAL_V3", "<s>[INST] A[/INST] B</s>[INST] S\n\nC[/INST]"),
        (
            "MISTRAL_SMALL",
            "<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]A[/INST]B</s>[INST]C[/INST]",
        ),
        (
            "GEMMA4_SMALL",
            "<s><|turn>system\nS<turn|>\n<|turn>user\nA<turn|>\n<|turn>model\nB<turn|>\n"
            "<|turn>user\nC<turn|>\n<|turn>model\n",
        ),
    ],
    ids=lambda value: value if value.isidentifier() else "",
)
def test_prompts_of_the_families_with_no_published_template_at_hand(name, expected):
    messages = list(map(said, ("system", "user", "assistant", "user"), "SABC"))
    assert prompt(ours(name), messages=messages) == expected


@pytest.mark.parametrize("name", ["MISTRAL_V3", "MISTRAL_SMALL"])
def test_a_list_of_calls_that_the_template_writes_is_allowed_and_read(name):
    rig = rig_of(ours(name))
    text = rig.prompt(messages=[ASKS, *calling("wait", "wait")], tools=TOOLS).text
    reply = text.partition("[/INST]")[2].partition("</s>")[0]
    assert reply.startswith("[TOOL_CALLS]")
    assert rig.accepts(reply, tools=TOOLS)
    assert calls_in(rig.parse(reply, tools=TOOLS)) == [("wait", {})] * 2


@pytest.mark.parametrize("effort", ["none", "high"])
def test_a_qwen3_that_always_reasons_begins_in_its_thought(effort):
    choice = rig_of(ours("QWEN3_THINKING")).parse("Hm.\n</think>\n\nHo", reasoning_effort=effort)
    assert [(block.kind, text) for block, text in choice.blocks] == [
        ("reasoning", "Hm."),
        ("text", "Ho"),
    ]


def test_gemma4_goes_on_from_results_as_its_later_template_does():
    source, called = ours("GEMMA4_LARGE"), [ASKS, *calling("wait")]
    reasoning = prompt(source, messages=called, tools=TOOLS, reasoning_effort="high")
    assert reasoning.endswith("<tool_response|><|channel>thought\n")
    interrupted = prompt(source, messages=[*called, AGAIN], tools=TOOLS)
    assert "<tool_response|><turn|>\n<|turn>user\n" in interrupted
