"""Every option that shapes a reply, on every back end."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.reference import validate_openai
from tests.support.server import wait_until

CHAT = "/v1/chat/completions"
COMPLETE = "/v1/completions"
HELLO = [{"role": "user", "content": "Hello, how are you today?"}]
PROSE = "The lighthouse keeper counted the ships that passed before dawn."


@pytest.fixture
def server(each_backend):
    return each_backend


def text_of(server, **fields):
    fields = {"prompt": PROSE, "max_tokens": 12, "ignore_eos": True} | fields
    return server.ask(COMPLETE, **fields)["choices"][0]["text"]


def tokens_of(server, text):
    return server.ask("/tokenize", prompt=text, add_special_tokens=False)["tokens"]


def favouring(server, **biases):
    return {tokens_of(server, letter)[-1]: bias for letter, bias in biases.items()}


def test_a_chat_fits_the_specification(server):
    reply = server.ask(CHAT, messages=HELLO, max_tokens=5, ignore_eos=True, logprobs=True)
    validate_openai(reply, "CreateChatCompletionResponse")
    assert reply["choices"][0]["finish_reason"] == "length"
    assert reply["usage"]["completion_tokens"] == 5
    assert reply["usage"]["prompt_tokens"] == server.ask("/tokenize", messages=HELLO)["count"]
    assert reply["timings"]["prompt_seconds"] > 0


def test_each_streamed_choice_equals_the_whole_one(server):
    fields = {"messages": HELLO, "max_tokens": 10, "n": 3, "seed": 5, "ignore_eos": True}
    whole = [choice["message"]["content"] for choice in server.ask(CHAT, **fields)["choices"]]
    *chunks, done = server.events(CHAT, **fields)

    assert done == "[DONE]"
    assert len(set(whole)) == 3
    assert all(chunk["choices"] and "usage" not in chunk for chunk in chunks)
    for index, text in enumerate(whole):
        parts = [part for chunk in chunks for part in chunk["choices"] if part["index"] == index]
        assert parts[0]["delta"]["role"] == "assistant"
        assert "".join(part["delta"].get("content", "") for part in parts) == text
        assert [part["finish_reason"] for part in parts if part["finish_reason"]] == ["length"]


def test_a_seed_repeats_and_another_differs(server):
    assert text_of(server, seed=1) == text_of(server, seed=1) != text_of(server, seed=2)
    assert text_of(server) != text_of(server)


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}], ids=str)
def test_the_narrowest_filter_is_greedy(server, narrowing):
    assert text_of(server, temperature=2, **narrowing) == text_of(server, temperature=0)


def test_logit_bias_chooses(server):
    assert text_of(server, logit_bias=favouring(server, x=100)) == "x" * 12


def test_a_frequency_penalty_grows_and_a_presence_penalty_does_not(server):
    fields = {"logit_bias": favouring(server, x=100, y=75), "temperature": 0, "max_tokens": 30}
    assert text_of(server, presence_penalty=2, **fields) == "x" * 30
    assert set(text_of(server, frequency_penalty=2, **fields)) == {"x", "y"}


def test_a_character_split_over_tokens_is_echoed_whole(server):
    tokens = tokens_of(server, "🦩")
    assert len(tokens) > 1
    assert text_of(server, prompt=tokens, echo=True, max_tokens=0) == "🦩"


def test_completions_take_every_form_of_prompt(server):
    ids = server.ask("/tokenize", prompt=PROSE)["tokens"]
    alone = text_of(server, temperature=0)
    assert text_of(server, prompt=ids, temperature=0) == alone
    for prompts in (["Another", PROSE], [ids[:2], ids]):
        reply = server.ask(
            COMPLETE, prompt=prompts, n=2, temperature=0, max_tokens=12, ignore_eos=True
        )
        validate_openai(reply, "CreateCompletionResponse")
        assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2, 3]
        assert [choice["text"] == alone for choice in reply["choices"]] == [0, 0, 1, 1]


def test_an_echoed_prompt_scores_as_it_was_generated(server):
    ids = server.ask("/tokenize", prompt=PROSE)["tokens"]
    forced = favouring(server, x=100)
    made = server.ask(COMPLETE, prompt=ids, max_tokens=3, logit_bias=forced, logprobs=1)
    reply = server.ask(COMPLETE, prompt=[*ids, *[*forced] * 3], max_tokens=0, echo=True, logprobs=2)

    scores = reply["choices"][0]["logprobs"]
    assert reply["choices"][0]["text"] == PROSE + "xxx"
    assert reply["usage"]["completion_tokens"] == 0
    assert len(scores["tokens"]) == len(ids) + 3
    assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
    assert scores["text_offset"][-3:] == [len(PROSE), len(PROSE) + 1, len(PROSE) + 2]
    assert scores["token_logprobs"][-3:] == pytest.approx(
        made["choices"][0]["logprobs"]["token_logprobs"], abs=0.02
    )


@pytest.mark.parametrize("ending", ["stop", "stop_token_ids"])
def test_scoring_gives_a_logprob_to_the_token_that_ends_the_reply(server, ending):
    forced = favouring(server, x=100)
    fields = {ending: ["x"] if ending == "stop" else [*map(int, forced)], "logit_bias": forced}
    reply = server.ask(COMPLETE, prompt=PROSE, max_tokens=1, echo=True, logprobs=1, **fields)
    assert reply["choices"][0]["text"] == PROSE
    assert len(reply["choices"][0]["logprobs"]["token_logprobs"]) == reply["usage"]["total_tokens"]


def test_scoring_another_option_reuses_the_context(server):
    def score(option, salt):
        prompt = [*range(200, 300), option]
        reply = server.ask(
            COMPLETE, prompt=prompt, max_tokens=0, echo=True, logprobs=2, cache_salt=salt
        )
        scores = reply["choices"][0]["logprobs"]["token_logprobs"]
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"], scores[1:]

    score(7, "warm")
    (cached, warm), (uncached, cold) = score(8, "warm"), score(8, "cold")
    assert (cached, uncached) == (99, 0)
    assert warm == pytest.approx(cold, abs=1e-4)  # Only the native kernels give the same bits.


def test_cached_tokens_are_exact_and_kept_apart_by_salt(server):
    def cached(prompt, salt):
        reply = server.ask(COMPLETE, prompt=prompt, max_tokens=1, cache_salt=salt)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    prompt = list(range(20, 120))
    assert cached(prompt, "first") == 0
    assert cached([*prompt, 7, 8], "first") == 100
    assert cached([*prompt[:70], 9, 9], "first") == 70
    assert cached(prompt, "second") == 0
    wait_until(lambda: "(70 reused, diverged at token 70)" in server.log)


def test_requests_at_once_get_the_answers_they_get_alone(server):
    def answer(start, salt):
        prompt = list(range(start, start + 150))
        return text_of(server, prompt=prompt, temperature=0, max_tokens=6, cache_salt=salt)

    starts = range(10, 16)
    with ThreadPoolExecutor(len(starts)) as threads:
        together = list(threads.map(answer, starts, ["together"] * len(starts)))
    assert together == [answer(start, "alone") for start in starts]


def test_a_schema_is_obeyed(server):
    reply = server.ask(CHAT, messages=HELLO, structured_outputs={"choice": ["north", "south"]})
    assert reply["choices"][0]["message"]["content"] in ("north", "south")
