"""A model from Ollama gets its family's template where that is sure, and otherwise none."""

import re
from datetime import date, timedelta

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stoker.chat.families import family, with_family_template
from stoker.chat.families.family import Family
from stoker.chat.prompt import Prompter
from stoker.chat.template import Template
from stoker.core.models import ModelCard, Modelfile
from stoker.dialects.chat import ChatBody
from stoker.tokenizer.gguf import load_gguf
from tests.chat import go_templates as go
from tests.chat.rig import Bytes
from tests.support.llama_cpp_sources import llama_cpp_sources

FAMILIES = [each for each in vars(family).values() if isinstance(each, Family)]
MARKERS = {marker for each in FAMILIES for marker in each.markers.split()}
WORDED = {
    "CHATML": family.CHATML,
    "CHATML_ANY_ROLE": family.CHATML,
    "GEMMA": family.GEMMA,
    "HARMONY": family.HARMONY,
    "LLAMA2": family.LLAMA2,
    "LLAMA3": family.LLAMA3,
    "LLAMA3_1": family.LLAMA3_1,
    "MINISTRAL3": family.MINISTRAL3,
    "MISTRAL": family.MISTRAL,
    "MISTRAL_NEMO": family.MISTRAL_NEMO,
    "MISTRAL_SMALL": family.MISTRAL_SMALL,
    "MISTRAL_SMALL_3_2": family.MISTRAL_SMALL_3_2,
    "MISTRAL_V3": family.MISTRAL_V3,
    "PHI3": family.PHI3,
    "QWEN3": family.QWEN3,
    "QWEN3_INSTRUCT": family.QWEN2_5,
    "QWEN3_THINKING": family.QWEN3_THINKING,
    "ZEPHYR": family.ZEPHYR,
}
SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}
TALK = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Ho"), ("user", "Go")]
SEEDED = settings(derandomize=True, deadline=None, max_examples=200)


class Framing(Bytes):
    """Adds a BOS to a raw text."""

    def encode(self, text, *, controls, framed=False):
        return super().encode("<s>" * framed + text, controls=controls)


def vocabulary(kind=Bytes, without=()):
    return kind(["<s>", *sorted(MARKERS - set(without))])


EVERY_MARKER = vocabulary()


def card_for(template="", renderer="", tokenizer=EVERY_MARKER, context=None):
    card = ModelCard(context, frozenset(), special_tokens=SPECIAL)
    modelfile = Modelfile("digest", template=template, renderer=renderer)
    return with_family_template(card, modelfile, tokenizer)


def source_for(*given, **named):
    return card_for(*given, **named).templates.get("default")


def prompt(template="", renderer="", tokenizer=EVERY_MARKER, turns=TALK):
    prompter = Prompter(card_for(template, renderer, tokenizer), tokenizer)
    messages = [{"role": role, "content": content} for role, content in turns]
    return prompter.prompt(ChatBody.parse({"messages": messages}).to_request()).text


def test_a_template_in_the_gguf_is_kept():
    card = ModelCard(None, frozenset(), {"default": "Its own"})
    modelfile = Modelfile("digest", template=go.CHATML, renderer="qwen3.5")
    assert with_family_template(card, modelfile, EVERY_MARKER) == card


@pytest.mark.parametrize("name", WORDED)
def test_a_go_template_is_known_by_its_words_and_the_vocabulary(name):
    template, expected = getattr(go, name), WORDED[name]
    assert source_for(template) == expected.source()
    assert source_for(template, tokenizer=vocabulary(without=expected.markers.split())) is None


def test_the_vocabulary_tells_qwen3_from_qwen2_5():
    assert source_for(go.QWEN2_5) == family.QWEN3.source()
    older = vocabulary(without=["<think>"])
    assert source_for(go.QWEN2_5, tokenizer=older) == family.QWEN2_5.source()


@pytest.mark.parametrize(
    ("renderer", "context", "expected"),
    [
        ("qwen3.5", None, family.QWEN3_5),
        ("qwen3-coder", None, family.QWEN3_CODER),
        ("lfm2-thinking", None, family.LFM2_5),
        ("gemma4", 131_072, family.GEMMA4_SMALL),
        ("gemma4", 262_144, family.GEMMA4_LARGE),
        ("gemma4-large", 131_072, family.GEMMA4_LARGE),
    ],
)
def test_a_renderer_overrides_the_go_template(renderer, context, expected):
    assert source_for(go.CHATML, renderer, context=context) == expected.source()


@pytest.mark.parametrize("renderer", ["cogito", "qwen3.8", "gemma4"])
def test_a_renderer_that_is_not_known_for_sure_gets_no_template(renderer):
    assert source_for("{{ .Prompt }}", renderer, context=8192) is None


@pytest.mark.parametrize("name", WORDED)
@pytest.mark.parametrize("words", ["Arr!", '{{ "Arr!" }}', '{{ printf "%s" `Arr` }}'])
def test_words_of_the_authors_own_are_never_dropped_wherever_they_stand(name, words):
    template = getattr(go, name).replace("{{ if $hasPython }}## python{{ end }}", "")
    places = {0, len(template), *(found.start() for found in re.finditer(r"\{\{|<\|", template))}
    assert [at for at in places if source_for(template[:at] + words + template[at:])] == []


@pytest.mark.parametrize(
    ("template", "old", "new"),
    [
        (go.CHATML, "<|im_start|>user", "<|im_start|>player"),
        (go.CHATML, "<|im_start|>system", "<|im_start|>user"),
        (go.CHATML, "{{ .Prompt }}", "{{ .System }}"),
        (go.CHATML, "{{ .System }}", '{{ or .System "You are Mario." }}'),
        (go.CHATML, "{{ .System }}", '{{ $system := "You are Mario." }}{{ $system }}'),
        (go.CHATML, "{{ .System }}", "{{ .System }}{{ currentDate }}"),
        (go.CHATML, "assistant\n", "assistant<|im_sep|>"),
        (go.CHATML, "{{ .Response }}", "<think>\n\n</think>\n\n{{ .Response }}"),
        (go.CHATML, "<|im_end|>", ""),
        (go.CHATML, "{{ end }}", ""),
        (go.CHATML, "{{ if .System }}", ""),
        (go.CHATML_ANY_ROLE, "<|im_start|>assistant\n", ""),
        (go.GEMMA, '"assistant"', '"user"'),
        (go.PHI3, "\n", ""),
        (go.QWEN3, "if $.Think", "if false"),
        (go.QWEN3, "if and $.IsThinkSet (not $.Think)", "if true"),
        (go.QWEN3, "(not $.Think)", "$.Think"),
        (go.QWEN3, "You may call", "You must call"),
        (go.HARMONY, "Reasoning: medium", "Reasoning: high"),
        (go.HARMONY, "ChatGPT", "Mario"),
        (go.ministral3_with("Hello."), "Hello.", "Hello, {{ .Prompt }}."),
        (go.ministral3_with("Hello."), "if not $hasSystemPrompt", "if $hasSystemPrompt"),
        ("{{ .Prompt }}", "{{", "Q: {{"),
        ("{{ .Prompt }}", "{{", "{{ .System }} {{"),
        ("{{ .Prompt }}", ".Prompt", "/* Nothing. */"),
    ],
    ids=lambda value: value[:30],
)
def test_a_near_miss_gets_no_template(template, old, new):
    assert source_for(template)
    assert source_for(template.replace(old, new)) is None


@SEEDED
@given(st.lists(st.sampled_from([*re.split(r"(\{\{|\}\})", go.QWEN3), "else", "-", '"'])))
def test_any_text_gets_a_template_or_none_and_never_an_error(pieces):
    assert source_for("".join(pieces)) in {None, *(each.source() for each in FAMILIES)}


@pytest.mark.parametrize(
    "template",
    [
        "",
        "{{ .Prompt }}",
        "{{.Prompt}}{{.Response}}",
        "{{- if .Suffix }}<PRE> {{ .Prompt }} <SUF>{{ .Suffix }} <MID>\n"
        "{{- else }}{{ .Prompt }}\n{{- end }}",
    ],
)
def test_a_base_model_is_given_the_text_alone(template):
    assert prompt(template, turns=[("user", "def f(")]) == "def f("
    assert prompt(template, turns=[("user", "A"), ("user", "B")]) == "A\n\nB"
    assert prompt(template) == "Be brief.\n\nHiHoGo"


@pytest.mark.parametrize(
    ("template", "renderer", "always"),
    [
        ("", "", False),
        (go.CHATML, "", False),
        (go.PHI3, "", False),
        ("<s>" + go.MISTRAL, "", True),
        (go.GEMMA, "", True),
        ("", "gemma4-small", True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_prompt_has_one_bos_if_the_family_or_the_tokenizer_wants_it(template, renderer, always):
    framed = prompt(template, renderer, vocabulary(Framing))
    assert framed.startswith("<s>")
    assert framed.count("<s>") == 1
    assert prompt(template, renderer) == (framed if always else framed.removeprefix("<s>"))


def test_llama2s_real_vocabulary_suits_its_template_and_not_chatml():
    tokenizer, card = load_gguf(llama_cpp_sources() / "models" / "ggml-vocab-llama-spm.gguf")
    assert with_family_template(card, Modelfile("digest", template=go.CHATML), tokenizer) == card
    request = ChatBody.parse({"messages": [{"role": "user", "content": "Hi"}]}).to_request()
    for template, text in ((go.LLAMA2, "[INST] Hi [/INST]"), ("", "Hi")):
        given_one = with_family_template(card, Modelfile("digest", template=template), tokenizer)
        tokens = Prompter(given_one, tokenizer).prompt(request).tokens
        assert list(tokens) == tokenizer.encode(text, controls=True, framed=True)


@settings(SEEDED, max_examples=20)
@given(st.text(st.characters(codec="utf-8", exclude_characters="{"), min_size=1))
@example('" -%} }} \\ \\n é \U0001f600 \r\n')
def test_ministrals_default_system_prompt_is_taken_over_as_it_is(words):
    template = Template(source_for(go.ministral3_with(words)))
    text = template.render({"messages": [{"role": "user", "content": "Hi"}]})
    assert text == f"[SYSTEM_PROMPT]{words}[/SYSTEM_PROMPT][INST]Hi[/INST]"


def test_ministrals_default_system_prompt_has_the_dates_and_gives_way():
    dated = go.ministral3_with("{{ currentDate }} after {{ yesterdayDate }}")
    template = Template(source_for(dated))
    for today in (date(2027, 1, 1) + timedelta(days) for days in range(731)):
        variables = {"messages": [{"role": "user"}], "strftime_now": today.strftime}
        assert f"]{today} after {today - timedelta(1)}[" in template.render(variables)
    assert prompt(dated).startswith("<s>[SYSTEM_PROMPT]Be brief.[/SYSTEM_PROMPT][INST]Hi")
