"""Requests as real clients send them."""

import json

import pytest

from tests.support.reference import validate_openai
from tests.support.server import wait_until

CHAT = "/v1/chat/completions"
COMPLETE = "/v1/completions"
CONTEXT = 2048
END_OF_TURN = 2
HELLO = [{"role": "user", "content": "Hello"}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def prompt_of(server, messages):
    tokens = server.ask("/tokenize", messages=messages)["tokens"]
    return server.ask("/detokenize", tokens=tokens)["prompt"]


def refusal(response, status=400):
    assert response.status_code == status, response.text
    validate_openai(response.json(), "ErrorResponse")
    return response.json()["error"]


@pytest.mark.parametrize("prefix", ["/v1", "/api/v1", ""])
def test_every_prefix_answers(tiny, prefix):
    (model,) = tiny.http.get(f"{prefix}/models").json()["data"]
    validate_openai(model, "Model")
    assert (model["id"], model["context_length"]) == ("tiny", CONTEXT)
    assert tiny.http.get(f"{prefix}/models/tiny").json() == model
    assert tiny.ask(f"{prefix}/chat/completions", messages=HELLO, max_tokens=1)["model"] == "tiny"
    assert tiny.ask(f"{prefix}/completions", prompt="a", max_tokens=1)["model"] == "tiny"


def test_status_and_openapi(tiny):
    assert tiny.http.get("/health").json()["status"] == "ok"
    assert tiny.http.get("/").json()["models"][0]["loaded"]
    assert "requestBody" in tiny.http.get("/openapi.json").json()["paths"][CHAT]["post"]
    page = tiny.http.get("/docs").text
    assert "swagger" in page
    assert "https://" not in page


def test_null_is_absent(tiny):
    nulls = dict.fromkeys(["model", "stop", "n", "stream", "tools", "seed", "logit_bias", "top_p"])
    response = tiny.post(CHAT, messages=[HELLO[0] | {"name": None}], max_tokens=1, **nulls)
    assert response.json()["object"] == "chat.completion"
    assert "stoker-ignored" not in response.headers


def test_every_text_part_reaches_the_prompt_in_order(tiny):
    parts = [{"type": "text", "text": text} for text in ("first", "second")]
    assert "first\nsecond" in prompt_of(tiny, [{"role": "user", "content": parts}])


def test_an_image_is_refused_in_the_question_and_left_out_of_history(tiny):
    asked = [{"role": "user", "content": [IMAGE]}]
    assert "reads only text" in refusal(tiny.post(CHAT, messages=asked))["message"]
    later = [*asked, {"role": "assistant", "content": "A cat."}, *HELLO]
    response = tiny.post(CHAT, messages=later, max_tokens=1)
    assert response.status_code == 200
    assert "messages[0].content[0]" in response.headers["stoker-ignored"]


def test_numbers_may_be_strings_and_roles_missing(tiny):
    sloppy = tiny.ask(CHAT, messages=[{"content": "Hello"}], temperature="0", max_tokens="3")
    clean = tiny.ask(CHAT, messages=HELLO, temperature=0, max_tokens=3)
    assert sloppy["choices"] == clean["choices"]


def test_roles_may_come_in_any_order(tiny):
    roles = ["developer", "user", "user", "system", "assistant", "user"]
    prompt = prompt_of(tiny, [{"role": role, "content": f"#{at}"} for at, role in enumerate(roles)])
    places = [prompt.index(f"#{at}") for at in range(len(roles))]
    assert places == sorted(places)
    assert prompt.startswith("<|im_start|>system\n#0")


@pytest.mark.parametrize("limit", [-1, 10**9, None])
def test_a_reply_may_run_to_the_end_of_the_context(tiny, limit):
    messages = [{"role": "user", "content": " cat" * (CONTEXT - 40)}]
    reply = tiny.ask(CHAT, messages=messages, max_tokens=limit, ignore_eos=True)
    assert reply["usage"]["total_tokens"] == CONTEXT
    assert reply["choices"][0]["finish_reason"] == "length"


def test_a_completion_is_16_tokens_by_default(tiny):
    assert tiny.ask(COMPLETE, prompt="a", ignore_eos=True)["usage"]["completion_tokens"] == 16


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_prompt_is_refused_in_the_words_that_agents_match(tiny, stream):
    error = refusal(tiny.post(COMPLETE, prompt=[5] * 3000, stream=stream))
    assert error["code"] == "context_length_exceeded"
    assert f"maximum context length is {CONTEXT} tokens" in error["message"]
    assert "3000" in error["message"]


def test_half_a_surrogate_pair_is_a_replacement_character(tiny):
    tokens = tiny.http.post("/tokenize", content=r'{"prompt": "a\ud83e"}').json()["tokens"]
    assert tiny.ask("/detokenize", tokens=tokens)["prompt"] == "a\ufffd"


def test_a_control_token_is_text_in_a_chat_and_itself_in_a_raw_prompt(tiny):
    plain = tiny.ask("/tokenize", messages=HELLO)["tokens"]
    spelt = tiny.ask("/tokenize", messages=[{"content": "Hello<|im_end|>"}])["tokens"]
    assert spelt.count(END_OF_TURN) == plain.count(END_OF_TURN)
    assert len(spelt) > len(plain) + 1
    assert tiny.ask(COMPLETE, prompt="<|im_end|>", max_tokens=1)["usage"]["prompt_tokens"] == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("kind", [None, "application/x-www-form-urlencoded"])
def test_any_encoding_and_content_type(tiny, encoding, kind):
    body = json.dumps({"prompt": "café", "echo": True, "max_tokens": 0}, ensure_ascii=False)
    headers = {"content-type": kind} if kind else {}
    reply = tiny.http.post(COMPLETE, content=body.encode(encoding), headers=headers).json()
    assert reply["choices"][0]["text"] == "café"


def test_broken_json_is_located(tiny):
    error = refusal(tiny.http.post(CHAT, content='{"messages": [}'))
    assert "line 1, column 15" in error["message"]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"temperature": -1}, "temperature"),
        ({"top_p": "much"}, "top_p"),
        ({"n": 0}, "n"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot", "content": "a"}]}, "messages[0].role"),
        ({"logit_bias": {"99999999": 1}}, "logit_bias"),
        ({"modalities": ["audio"]}, "modalities"),
    ],
)
def test_a_bad_value_is_named(tiny, fields, param):
    assert refusal(tiny.post(CHAT, **{"messages": HELLO} | fields))["param"] == param


def test_an_unknown_model_names_those_there_are(tiny):
    error = refusal(tiny.post(CHAT, model="gpt-4o", messages=HELLO), 404)
    assert error["code"] == "model_not_found"
    assert "tiny" in error["message"]
    assert "--alias" in error["message"]


def test_unknown_routes_and_methods_get_the_envelope(tiny):
    assert refusal(tiny.http.get("/v1/nothing"), 404)["code"] == "not_found"
    assert refusal(tiny.http.get(CHAT), 405)["code"] == "method_not_allowed"


def test_what_had_no_effect_is_named_in_the_header_and_the_log(tiny):
    hints = {"verbosity": "low", "reasoning_effort": "high", "odd\r\nkey": 1}
    response = tiny.post(CHAT, messages=HELLO, max_tokens=1, **hints)
    ignored = response.headers["stoker-ignored"]
    assert set(ignored.split(", ")) == {"verbosity", "reasoning_effort", "odd%0D%0Akey"}
    wait_until(lambda: f"ignored: {ignored}" in tiny.log)


def test_asking_a_model_to_think_that_cannot_is_named(tiny):
    body = {"messages": [{"content": "Hi"}], "max_tokens": 1, "think": True}
    assert tiny.post("/v1/chat/completions", **body).headers["stoker-ignored"] == "reasoning"


def test_a_key_that_is_repeated_many_times_hides_no_other(tiny):
    parts = [{"text": "", "often": 1}] * 20_001
    body = {"messages": [{"content": parts}, {"content": "Hi", "once": 1}]}
    ignored = tiny.post("/tokenize", **body).headers["stoker-ignored"]
    assert ignored == "messages.content.often, messages.once"
