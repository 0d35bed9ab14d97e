"""A conversation that outgrows the context loses its oldest turns, on Ollama's API or if asked."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from stoker.chat.prompt import Prompt
from stoker.chat.truncation import truncated_prompt
from stoker.core.requests import ChatRequest, Message
from stoker.dialects.ollama.context import decode_context, encode_context

CONTEXT = 400


def kept(messages):
    """Renders a token for every four characters."""

    def render(request):
        size = sum(len(each.content) for each in request.messages) // 4
        return Prompt((0,) * size, "", SimpleNamespace(messages=request.messages))

    prompt = truncated_prompt(ChatRequest(None, tuple(messages)), render, CONTEXT, None)
    return list(prompt.expectation.messages), prompt


def conversation(lengths):
    roles = ("user", "assistant")
    turns = [Message(roles[at % 2], f"{at:04}" + "x" * size) for at, size in enumerate(lengths)]
    return [Message("system", "Rules."), *turns]


@given(st.lists(st.integers(0, 400), min_size=1, max_size=41))
def test_the_rules_and_the_newest_turns_stay_and_the_rest_is_named(lengths):
    messages = conversation(lengths)
    left, prompt = kept(messages)
    dropped = len(messages) - len(left)
    assert left == [messages[0], *messages[1 + dropped :]]
    assert left[1].role == "user"
    assert len(prompt.tokens) <= CONTEXT * 3 // 4
    assert prompt.ignored == ((f"messages.oldest_{dropped}",) if dropped else ())
    assert not dropped or sum(len(each.content) for each in messages) // 4 > CONTEXT * 3 // 4


def test_most_turns_begin_as_the_one_before_did():
    beginnings = [kept(conversation([36] * turns))[0][1] for turns in range(41, 141, 2)]
    assert 1 < len(set(beginnings)) <= len(beginnings) // 4


def test_the_server_goes_on_where_openais_api_refuses(tiny):
    messages = [{"role": each.role, "content": each.content} for each in conversation([3000] * 9)]
    body = {"messages": messages, "max_tokens": 1, "stream": False}
    response = tiny.post("/api/chat", **body)
    assert response.json()["prompt_eval_count"] < 2048
    assert response.headers["stoker-ignored"].startswith("messages.oldest_")
    for path, more in [("/api/chat", {"truncate": False}), ("/v1/chat/completions", {})]:
        assert "maximum context length" in tiny.post(path, **body, **more).text


def test_a_chat_completion_may_ask_for_it(tiny):
    messages = [{"role": each.role, "content": each.content} for each in conversation([3000] * 9)]
    cut = tiny.post("/v1/chat/completions", messages=messages, max_tokens=1, truncate=True)
    assert cut.json()["usage"]["prompt_tokens"] < 2048
    assert cut.headers["stoker-ignored"].startswith("messages.oldest_")
    counted = tiny.post("/v1/chat/completions", messages=messages[:2], max_tokens=1, truncate=100)
    assert counted.headers["stoker-ignored"] == "truncate"


def test_a_context_does_not_keep_what_was_left_out(tiny):
    context = encode_context(conversation([3000] * 100))
    response = tiny.post("/api/generate", prompt="Hi", context=context, max_tokens=1, stream=False)
    count = int(response.headers["stoker-ignored"].removeprefix("context.oldest_"))
    assert len(decode_context(response.json()["context"])) == 103 - count
