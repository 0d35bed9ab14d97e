"""The fields of other servers, on every route that generates: obeyed, refused or named."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import (
    ChoiceFormat,
    GrammarFormat,
    JsonFormat,
    Message,
    Options,
    Reasoning,
    RegexFormat,
)
from tests.support.agents import FILE, silly_tavern_request
from tests.support.dialects import APIS, CHATS, translate
from tests.support.replies import json_like

GBNF = 'root ::= "yes"'
JSON_MODE = {"type": "json_object"}
each_api = pytest.mark.parametrize("api", APIS)


def refusal(api, **body):
    with pytest.raises(InvalidRequestError) as raised:
        translate(api, **body)
    return raised.value


@each_api
@pytest.mark.parametrize(
    ("names", "value", "expected"),
    [
        ("json_schema guided_json format schema response_schema", FILE, JsonFormat(FILE)),
        ("json_schema guided_json", '{"type": "array"}', JsonFormat({"type": "array"})),
        ("grammar guided_grammar ebnf grammar_string", GBNF, GrammarFormat(GBNF)),
        ("regex guided_regex regex_pattern", "a+", RegexFormat("a+")),
        ("guided_choice", ["a", "b"], ChoiceFormat(("a", "b"))),
        ("guided_json_object", True, JsonFormat({"type": "object"})),
        ("format", "json", JsonFormat({"type": "object"})),
        ("structured_outputs", {"regex": "a+"}, RegexFormat("a+")),
        ("extra_body nvext", {"guided_json": FILE}, JsonFormat(FILE)),
        ("response_format", JSON_MODE | {"schema": FILE}, JsonFormat(FILE)),
    ],
)
def test_a_constraint_is_obeyed(api, names, value, expected):
    for name in names.split():
        request = translate(api, **{name: value})
        assert (request.options.output_format, request.ignored) == (expected, ())


@each_api
def test_constraints_that_agree_are_one_and_those_that_differ_are_refused(api):
    def chosen(**body):
        return translate(api, **body).options.output_format

    assert chosen(grammar=GBNF, grammar_string=GBNF, json_schema={}) == GrammarFormat(GBNF)
    assert chosen(response_format=JSON_MODE, guided_json=FILE) == JsonFormat(FILE)
    strict = {"type": "json_schema", "json_schema": {"schema": FILE, "strict": True}}
    assert chosen(response_format=strict, json_schema=FILE, format="json") == JsonFormat(FILE, True)
    for body in (
        {"json_schema": FILE, "grammar": GBNF},
        {"guided_regex": "a", "regex": "b"},
        {"response_format": strict, "guided_json": {"type": "array"}},
        {"response_format": JSON_MODE, "structured_outputs": {"choice": ["a"]}},
    ):
        assert " and ".join(body) in str(refusal(api, **body))


@each_api
@pytest.mark.parametrize(
    ("names", "value", "expected"),
    [
        ("max_tokens max_completion_tokens max_output_tokens", 7, Options(max_tokens=7)),
        ("n_predict num_predict max_new_tokens", -1, Options(max_tokens=-1)),
        ("stop stop_sequences stopping_strings", ["END"], Options(stop=("END",))),
        ("stop stop_sequence", "END", Options(stop=("END",))),
        ("stop_token_ids", [5, "6"], Options(stop_tokens=(5, 6))),
        ("ignore_eos ban_eos_token", True, Options(ignore_eos=True)),
        ("repeat_penalty rep_pen", 1.1, Options({"repetition_penalty": 1.1})),
        ("seed random_seed sampler_seed", 0, Options({"seed": 0})),
        ("typical_p typical", 0.9, Options({"typical_p": 0.9})),
        ("typical_p", 0, Options({"typical_p": 1})),
        ("repeat_last_n rep_pen_range repetition_penalty_range", 9, Options({"repeat_last_n": 9})),
        ("repeat_last_n", 0, Options({"repeat_last_n": 0})),
        ("rep_pen_range repetition_penalty_range", 0, Options({"repeat_last_n": -1})),
        ("dry_base", 0, Options({"dry_base": 1.75})),
        ("dry_penalty_last_n", -1, Options({"dry_penalty_last_n": -1})),
        ("seed", -1, Options({"seed": None})),
        ("seed", 4294967295, Options({"seed": None})),
        ("do_sample", False, Options({"temperature": 0})),
        ("logit_bias", [[5, 1.5], [6, False]], Options({"logit_bias": {5: 1.5, 6: -100}})),
        ("options extra_body", {"num_predict": 7, "top_k": 3}, Options({"top_k": 3}, 7)),
    ],
)
def test_a_synonym_is_obeyed(api, names, value, expected):
    for name in names.split():
        request = translate(api, **{name: value})
        assert (request.options, request.ignored) == (expected, ())


@pytest.mark.parametrize(
    ("api", "body", "loser"),
    [
        ("chat", {"max_completion_tokens": 7, "max_tokens": 9}, "max_tokens"),
        ("completions", {"max_tokens": 7, "n_predict": -1}, "n_predict"),
        ("responses", {"max_output_tokens": 7, "max_tokens": 9}, "max_tokens"),
        ("messages", {"max_tokens": 7, "options": {"max_tokens": 9}}, "options"),
    ],
)
def test_the_apis_own_field_overrides_a_synonym(api, body, loser):
    request = translate(api, **body)
    assert (request.options.max_tokens, request.ignored) == (7, (loser,))


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (["\n", ","], ("\n", ",")),
        ('["\\n", ","]', ("\n", ",")),
        ('"\\n", ":", "\\""', ("\n", ":", '"')),
        ("User:,*", ("User:", "*")),
        ("1,2", ("1", "2")),
        ('["a\\ud83e"]', ("a",)),
        ("", ()),
        ([], ()),
    ],
)
def test_sequence_breakers_as_each_front_end_sends_them(sent, expected):
    sampling = translate("completions", dry_sequence_breakers=sent).options.sampling
    assert sampling == {"dry_sequence_breakers": expected}


def test_every_list_of_stop_strings_counts():
    assert translate("chat", stop=["a", "b"], stopping_strings=["b", "c"]).options.stop == (*"abc",)


@pytest.mark.parametrize("api", CHATS)
@pytest.mark.parametrize("name", ["system", "instructions", "system_prompt"])
def test_a_system_prompt_is_read_under_each_apis_name(api, name):
    assert translate(api, **{name: "Be brief."}).messages[0] == Message("system", "Be brief.")


@pytest.mark.parametrize("api", CHATS)
def test_template_arguments_reach_the_template(api):
    assert translate(api, chat_template_kwargs={"a": 1}).template_arguments == {"a": 1}


def test_documents_are_a_template_argument():
    documents = [{"title": "Tea", "text": "It is hot."}]
    assert translate("chat", documents=documents).template_arguments == {"documents": documents}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"reasoning": {"effort": "low", "max_tokens": 9}}, Reasoning(None, "low", 9)),
        ({"reasoning": {"effort": "none"}}, Reasoning(False)),
        ({"reasoning": {"effort": "low"}, "reasoning_effort": "high"}, Reasoning(None, "high")),
        ({"thinking": {"type": "enabled", "budget_tokens": 9}}, Reasoning(True, None, 9)),
        ({"enable_thinking": "false"}, Reasoning(False)),
        ({"think": "high"}, Reasoning(None, "high")),
        ({"reasoning_budget_tokens": 0}, Reasoning(budget=0)),
        ({"thinking_budget_tokens": -1}, Reasoning()),
    ],
)
def test_each_providers_switch_for_reasoning(body, expected):
    request = translate("chat", **body)
    assert (request.reasoning, request.ignored) == (expected, ())


@pytest.mark.parametrize("name", ["thinking_budget", "reasoning_budget_tokens"])
def test_a_response_takes_a_thinking_budget_as_a_chat_does(name):
    request = translate("responses", reasoning={"effort": "low"}, **{name: 9})
    assert (request.reasoning, request.ignored) == (Reasoning(None, "low", 9), ())


@pytest.mark.parametrize(
    ("apis", "body", "param"),
    [
        (APIS, {"min_tokens": 5}, "min_tokens"),
        (APIS, {"extra_body": {"bad_words": ["tea"]}}, "bad_words"),
        (APIS, {"allowed_token_ids": [5]}, "allowed_token_ids"),
        (APIS, {"use_beam_search": True}, "use_beam_search"),
        (APIS, {"best_of": 3}, "best_of"),
        (APIS, {"stop": "a", "include_stop_str_in_output": True}, "include_stop_str_in_output"),
        (APIS, {"grammar": GBNF, "grammar_lazy": True}, "grammar_lazy"),
        (APIS, {"lora": [{"id": 0, "scale": 1}]}, "lora"),
        (CHATS, {"chat_template": "{{ messages }}"}, "chat_template"),
        (["responses", "messages"], {"n": 2}, "n"),
        (["completions"], {"input_suffix": "0"}, "input_suffix"),
        (["completions"], {"suffix": "0", "echo": True}, "echo"),
        (["completions"], {"suffix": "0" * 2001, "prompt": ["a"] * 2000}, "suffix"),
        (["chat", "messages"], {"text": {"format": JSON_MODE}}, "text.format"),
        (["chat"], {"output_config": {"format": {"schema": FILE}}}, "output_config.format"),
        (["chat"], {"previous_response_id": "resp_1"}, "previous_response_id"),
        (["responses"], {"input": None, "instructions": "Hi", "messages": [{}]}, "messages"),
        (["messages"], {"compaction": {"type": "summarize"}}, "compaction"),
        (["messages"], {"resumption": {"type": "enabled", "token": "a"}}, "resumption.token"),
    ],
)
def test_a_promise_that_cannot_be_kept_is_refused_by_name(apis, body, param):
    for api in apis:
        assert refusal(api, **body).param == param


@each_api
@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"min_tokens": "0", "best_of": 1, "use_beam_search": "false", "bad_words": []}, ()),
        ({"n": 1, "grammar": "", "guided_json": {}, "guided_choice": [], "format": ""}, ()),
        ({"min_tokens": 9, "ignore_eos": True}, ("min_tokens",)),
        ({"include_stop_str_in_output": True}, ("include_stop_str_in_output",)),
        ({"mirostat": 2, "format": "markdown"}, ("mirostat", "format")),
        ({"dry_multiplier": 0.8, "dry_penalty_last_n": 0}, ("dry_multiplier",)),
        ({"repeat_last_n": 0, "rep_pen_range": 0}, ("repeat_last_n",)),
        ({"repeat_last_n": 9, "rep_pen_range": 9}, ()),
    ],
)
def test_what_does_not_define_the_reply_is_accepted(api, body, named):
    request = translate(api, **body)
    assert (request.ignored, request.options.output_format) == (named, None)


def test_what_silly_tavern_sends_is_accepted():
    options = translate("completions", **silly_tavern_request()).options
    assert (options.max_tokens, options.stop, options.output_format) == (4, ("\nUser:",), None)
    assert options.sampling["seed"] is None
    assert options.sampling["repeat_last_n"] == -1


NAMES = (
    *("response_format", "json_schema", "schema", "format", "text", "output_config", "type"),
    *("properties", "required", "name", "extra_body", "thread", "reasoning", "logit_bias", "stop"),
    *("tools", "function", "custom", "parameters", "n", "system"),
)


@given(
    st.sampled_from(list(APIS)),
    st.dictionaries(st.sampled_from(NAMES), json_like(*NAMES), max_size=2),
)
def test_garbage_is_read_or_refused(api, body):
    with suppress(InvalidRequestError):
        assert isinstance(translate(api, **body).options.output_format, JsonFormat | None)
