import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.core.engine import Piece
from stoker.core.events import TokenLogprob
from tests.chat.rig import END, Rig, calls_in, own_rig, rig_for, tool
from tests.chat.templates import template

CHOICE = {"structured_outputs": {"choice": ["yes", "no"]}}
FINAL = "<|channel|>final<|message|>"
THINKERS = {
    "Qwen3-0.6B": ("<think>\n", "\n</think>\n\n"),
    "Qwen3.5": ("", "\n</think>\n\n"),
    "DeepSeek": ("", "\n</think>\n\n"),
    "SmolLM3": ("<think>\n", "\n</think>\n"),
    "LFM2.5": ("<think>", "</think>"),
    "gemma-4": ("<|channel>thought\n", "\n<channel|>"),
    "gpt-oss": ("<|channel|>analysis<|message|>", f"<|end|><|start|>assistant{FINAL}"),
}
OWN_THINKERS = {
    "Hermes": ("<think>\n", "\n\n</think>\n\n"),
    "SeedOss": ("<seed:think>", "</seed:think>"),
    "Hunyuan": ("", "</think:opensource>"),
    "MistralNamed": ("[THINK]", "[/THINK]"),
    "Apriel": ("", "\n[BEGIN FINAL RESPONSE]\n"),
    "Apertus": ("<|inner_prefix|>", "<|inner_suffix|>"),
    "CommandR": ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    "KimiK3": ("", "<|close|>think<|sep|><|open|>response<|sep|>"),
    "Solar": ("<|think|>", "<|end|><|begin|>assistant<|content|>"),
    "Muse": (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
    "Gemma": THINKERS["gemma-4"],
    "Harmony": THINKERS["gpt-oss"],
}

thinkers = pytest.mark.parametrize("name", THINKERS)
both_ways = pytest.mark.parametrize("special", [True, False], ids=["controls", "text"])


def parts(choice):
    return choice.joined("reasoning"), choice.joined("text")


def endless_thinker(name):
    """It reasons until it is stopped, in characters of two tokens, and then says no."""
    opening, closing = THINKERS[name]

    def script(reply):
        if opening.startswith(reply) and reply != opening:
            return opening[len(reply) :]
        if (mark := closing.strip().removesuffix(FINAL)) not in reply:
            return "é"
        answer = (FINAL if FINAL in closing else "") + "no" + END
        return answer[len(reply.partition(mark)[2].lstrip()) :]

    return script


@thinkers
@both_ways
def test_reasoning_is_kept_apart_and_constraints_begin_after_it(name, special):
    rig, (opening, closing) = rig_for(name, special), THINKERS[name]
    reply = f"{opening}Is 1 < 2?\n\nIt is.{closing}yes"
    body = {"reasoning_effort": "high"}
    assert parts(rig.parse(reply, **body)) == ("Is 1 < 2?\n\nIt is.", "yes")
    assert rig.accepts(reply, **body, **CHOICE)
    assert not rig.accepts(reply + ", it is", **body, **CHOICE)
    assert not rig.accepts(f"{opening}Hm", **body, **CHOICE)


@thinkers
@both_ways
@pytest.mark.parametrize("logprobs", [False, True], ids=["forced", "sampled"])
def test_a_budget_closes_the_reasoning_so_that_an_answer_comes(name, special, logprobs):
    rig = rig_for(name, special)
    for budget in (40, 41):
        choice, processed, _ = rig.generate(
            rig.wishing(endless_thinker(name)),
            reasoning_effort="high",
            thinking_budget=budget,
            logprobs=logprobs,
            max_tokens=200,
        )
        reasoning, answer = parts(choice)
        assert (answer, choice.reason) == ("no", "stop")
        assert reasoning
        assert "\ufffd" not in reasoning
        written = processed.engine_requests[0].grammar_spec.budget.ending.rstrip()
        closing = rig.tokenizer.encode(written, controls=True)
        assert 0 <= processed.parsers[0].reasoning_tokens - len(closing) - budget <= 3


@pytest.mark.parametrize("name", OWN_THINKERS)
@both_ways
def test_a_budget_closes_reasoning_as_the_model_itself_would(name, special):
    """Like SmolLM3, this model answers only after the closing that it was trained on."""
    rig, (opening, closing) = own_rig(name, special), OWN_THINKERS[name]
    whole = f"{closing}no{END}"

    def script(reply):
        if len(reply) < len(opening):
            return opening[len(reply) :]
        after = reply[len(opening) :].lstrip("x")
        return whole[len(after) :] if after and whole.startswith(after) else "x"

    choice, *_ = rig.generate(rig.wishing(script), thinking_budget=40, max_tokens=150)
    reasoning, answer = parts(choice)
    assert (set(reasoning), answer, choice.reason) == ({"x"}, "no", "stop")


def test_the_tags_around_an_answer_are_dropped_only_after_reasoning():
    rig, tagged = own_rig("Granite3"), "<response>Yes.</response>"
    assert parts(rig.parse(f"<think>Hm.</think>{tagged}")) == ("Hm.", "Yes.")
    assert parts(rig.parse(tagged)) == ("", tagged)
    assert not rig.accepts("<response>yes", **CHOICE)


def test_a_budget_leaves_a_short_thought_and_a_long_answer_alone():
    rig = own_rig("Hermes")
    for reply in ("<think>Hm.</think>" + "word " * 9, "word " * 9):
        script = rig.wishing(lambda so_far, reply=reply: (reply + END)[len(so_far) :])
        choice, *_ = rig.generate(script, thinking_budget=10)
        assert choice.joined("text") == "word " * 9


def test_effort_none_stops_a_model_whose_template_has_no_switch():
    rig = rig_for("LFM2.5")
    choice, *_ = rig.generate(rig.wishing(endless_thinker("LFM2.5")), reasoning_effort="none")
    assert parts(choice) == ("", "no")


def test_settings_reach_the_template_or_are_reported():
    harmony = rig_for("gpt-oss").prompt(reasoning_effort="low")
    assert "Reasoning: low" in harmony.text
    assert harmony.ignored == ()
    for off in ({"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}):
        assert rig_for("Qwen3.5").prompt(**off).text.endswith("</think>\n\n")
        assert parts(rig_for("Qwen3.5").parse("Hi", **off)) == ("", "Hi")
    prompt = rig_for("Phi").prompt(reasoning_effort="low", thinking_budget=9)
    assert prompt.ignored == ("reasoning_effort", "thinking_budget")


def test_reasoning_that_is_cut_off_is_still_reasoning():
    rig = rig_for("Qwen3.5")
    processed = rig.process()
    choice = rig.read(processed, rig.pieces("Let me see"), "length")
    assert (parts(choice), choice.reason) == (("Let me see", ""), "length")
    assert processed.parsers[0].reasoning_tokens == len("Let me see")


def continuing(**turn):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": ""} | turn]
    return {"messages": messages, "continue_final_message": True}


@pytest.mark.parametrize("name", OWN_THINKERS)
def test_reasoning_that_was_cut_off_can_be_continued(name):
    rig, (opening, closing) = own_rig(name), OWN_THINKERS[name]
    body = continuing(reasoning_content=f"Let{END}")
    prompt = rig.prompt(**body)
    assert prompt.text == f"{rig.prompt().text}{opening}Let{END}"
    assert prompt.tokens.count(rig.end) == 1
    assert rig.accepts(f" me see.{closing}yes", **body, **CHOICE)
    assert parts(rig.parse(f" me see.{closing}yes", **body)) == (" me see.", "yes")


def test_an_empty_turn_is_continued_as_a_new_one():
    rig = own_rig("Hermes", False)
    assert parts(rig.parse("<think>Hm.</think>Yes", **continuing())) == ("Hm.", "Yes")
    begun = continuing(content="<think>Let")
    assert parts(rig.parse(" me see.</think>Yes", **begun)) == (" me see.", "Yes")


def test_reasoning_that_the_prompt_rules_out_is_reported():
    rig = Rig(template("", opens="<think></think>"))
    assert rig.prompt(reasoning=True).ignored == ("reasoning",)
    prompt = rig.prompt(**continuing(reasoning_content="Let"))
    assert prompt.ignored == ("messages[1].reasoning_content",)


def test_the_spelling_of_a_control_token_is_no_marker():
    rig = own_rig("Hermes")
    text = '<think>x</think><tool_call>\n{"name": "now", "arguments": {}}'
    choice = rig.read(rig.process(tools=[tool("now")]), [Piece(0, text)])
    assert (parts(choice), choice.reason) == (("", text), "stop")


@both_ways
def test_a_call_that_is_only_thought_of_is_not_made(special):
    rig = own_rig("Hermes", special)
    thought = "Use <tool_call> tags." if not special else "Use the tool."
    call = '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>'
    reply = f"<think>\n{thought}\n</think>\n\nOne moment.\n{call}\n"
    assert rig.accepts(reply, tools=[tool("now")])
    choice = rig.parse(reply, tools=[tool("now")])
    assert (parts(choice), calls_in(choice)) == ((thought, "One moment."), [("now", {})])


@both_ways
def test_harmony_calls_as_the_model_writes_them(special):
    rig, tools = own_rig("Harmony", special), [tool("now"), tool("nowcommentary")]
    turn = "<|end|><|start|>assistant"
    reply = (
        f"<|channel|>analysis<|message|>Hm.{turn}<|channel|>commentary<|message|>Looking.{turn}"
        "<|channel|>commentary to=functions.now <|constrain|>json<|message|>{}"
    )
    assert rig.accepts(reply, tools=tools)
    choice = rig.parse(reply, tools=tools)
    assert (parts(choice), calls_in(choice)) == (("Hm.", "Looking."), [("now", {})])


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["<tool", "_ca", "<thin", "</think>", " ", "\n", "a", "{"])))
def test_text_that_only_resembles_a_marker_arrives_whole(words):
    rig, text = own_rig("Hermes", False), "".join(words)
    pieces = [Piece(0, word, logprob=TokenLogprob(word.encode(), -1.0)) for word in words]
    choice = rig.read(rig.process(tools=[tool("now")]), pieces)
    assert choice.joined("text") == text
    assert choice.logprobs == [piece.logprob for piece in pieces]
