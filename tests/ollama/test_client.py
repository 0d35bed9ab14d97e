"""Ollama's official Python client, on real tasks with real models."""

import numpy as np
import ollama
import pytest
from pydantic import BaseModel

from tests.support.encoders import MINILM, embed
from tests.support.models import SMOL
from tests.support.server import Server

CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"temperature": 0, "num_predict": 40}


@pytest.fixture(scope="module")
def client(smol):
    with ollama.Client(smol.url) as client:
        yield client


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("minilm"), MINILM) as server:
        yield server


def test_a_chat_says_the_same_whole_streamed_and_through_openais_api(smol, client):
    whole = client.chat(SMOL, CAPITAL, options=GREEDY, logprobs=True, top_logprobs=2)
    parts = list(client.chat(f"{SMOL}:latest", CAPITAL, options=GREEDY, stream=True))
    other = smol.ask("/v1/chat/completions", messages=CAPITAL, temperature=0, max_tokens=40)
    assert "Paris" in whole.message.content
    assert "".join(part.message.content for part in parts) == whole.message.content
    assert other["choices"][0]["message"]["content"] == whole.message.content
    assert "".join(each.token for each in whole.logprobs) == whole.message.content
    assert whole.logprobs[0].top_logprobs[0].logprob == whole.logprobs[0].logprob
    assert whole.prompt_eval_count == other["usage"]["prompt_tokens"]
    assert whole.eval_count == parts[-1].eval_count == other["usage"]["completion_tokens"]
    assert whole.total_duration >= whole.prompt_eval_duration + whole.eval_duration


def test_a_reply_streams_by_default_as_ndjson(smol):
    response = smol.post("/api/generate", prompt="Count.", options={"num_predict": 3, "num_gpu": 1})
    assert response.headers["content-type"] == "application/x-ndjson"
    assert response.headers["stoker-ignored"] == "num_gpu"
    assert ollama.GenerateResponse.model_validate_json(response.text.splitlines()[-1]).done


def test_extraction_fits_its_schema(client):
    class Person(BaseModel):
        name: str
        age: int

    prompt = "Ada is 36 years old. Give her name and age as JSON."
    reply = client.generate(SMOL, prompt, format=Person.model_json_schema(), options=GREEDY)
    assert Person.model_validate_json(reply.response) == Person(name="Ada", age=36)


def test_a_tools_result_reaches_the_answer(smol, client):
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    # So small a model calls only when it must, which this client has no argument for.
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": schema}}]
    body = {"messages": messages, "tools": tools, "tool_choice": "required", "options": GREEDY}
    turn = ollama.ChatResponse(**smol.ask("/api/chat", **body, stream=False)).message
    result = "It is 23 degrees in {city}.".format(**turn.tool_calls[0].function.arguments)
    messages += [turn, {"role": "tool", "tool_name": "get_weather", "content": result}]
    assert "23 degrees" in client.chat(SMOL, messages, options=GREEDY).message.content


def test_a_context_carries_the_conversation(client):
    first = client.generate(SMOL, CAPITAL[0]["content"], options=GREEDY)
    second = client.generate(SMOL, "Which river is there?", context=first.context, options=GREEDY)
    answer = {"role": "assistant", "content": first.response}
    messages = [*CAPITAL, answer, {"role": "user", "content": "Which river is there?"}]
    chat = client.chat(SMOL, messages, options=GREEDY)
    assert (second.response, second.prompt_eval_count) == (
        chat.message.content,
        chat.prompt_eval_count,
    )


def test_a_raw_prompt_is_continued_up_to_its_stop(client):
    options = {"temperature": 0, "stop": [" 30"]}
    reply = client.generate(
        SMOL, ", ".join(map(str, range(1, 15))) + ",", raw=True, options=options
    )
    assert (reply.response.split()[-1], reply.done_reason, reply.context) == ("29,", "stop", None)


def test_the_model_is_listed_described_and_seen_running(client):
    [listed], [running], shown = client.list().models, client.ps().models, client.show(SMOL)
    assert listed.model == running.model == f"{SMOL}:latest"
    assert (listed.details.family, listed.details.parameter_size) == ("llama", "134.52M")
    assert listed.details.quantization_level == "BF16"
    assert running.context_length == shown.modelinfo["llama.context_length"] == 8192
    assert running.expires_at.year > 2200
    assert {"completion", "tools"} == set(shown.capabilities)
    assert "<|im_start|>" in shown.template


@pytest.mark.parametrize(
    ("act", "status", "phrase"),
    [
        (lambda client: client.chat("nothing", CAPITAL), 404, "not found.*--all-models"),
        (lambda client: list(client.chat("nothing", CAPITAL, stream=True)), 404, "not found"),
        (lambda client: client.show("nothing"), 404, "not found"),
        (lambda client: client.embed(SMOL, "a"), 400, "needs an embedding model"),
        (lambda client: client.generate(SMOL, "a" * 99_999), 400, "maximum context length"),
        (lambda client: client.generate(SMOL, "a", suffix="b"), 400, "suffix"),
        (lambda client: client.create("new", from_=SMOL), 501, "create is not offered.*preset"),
        (lambda client: client.copy(SMOL, "new"), 501, "copy is not offered"),
        (lambda client: client.push(SMOL), 501, "push is not offered"),
        (lambda client: client.pull("qwen3:4b"), 403, "--manage-models"),
        (lambda client: client.delete(SMOL), 403, "--manage-"),
        (lambda client: client.generate(SMOL, keep_alive=0), 403, "unload.*--manage-models"),
    ],
)
def test_a_refusal_reaches_the_client_in_words(client, act, status, phrase):
    with pytest.raises(ollama.ResponseError, match=phrase) as refused:
        act(client)
    assert (refused.value.status_code, type(refused.value.error)) == (status, str)


def test_retrieval_finds_the_right_document(minilm):
    documents = ["Llamas are related to camels.", "The train leaves at noon.", "Tea is a drink."]
    with ollama.Client(minilm.url) as client:
        reply = client.embed(MINILM, documents * 50)
        query = client.embeddings(MINILM, "Which animals are kin?").embedding
        short = client.embed(MINILM, "a", dimensions=8).embeddings
        assert len(client.embed(MINILM, ["a", ""]).embeddings) == 2
        assert client.embed(MINILM, []).embeddings == []
        assert client.show(MINILM).capabilities == ["embedding"]
    assert np.argmax(np.array(reply.embeddings[:3]) @ query) == 0
    np.testing.assert_allclose(reply.embeddings, embed(minilm, documents * 50), atol=1e-6)
    assert np.linalg.norm(short, axis=1) == pytest.approx([1])


def test_a_long_text_is_cut_as_ollama_does_but_not_in_silence(minilm):
    texts = ["short", "word " * 999]
    assert minilm.post("/api/embed", input=texts).headers["stoker-ignored"] == "input[1]"
    assert "stoker-ignored" not in minilm.post("/api/embed", input=texts, truncate=True).headers
    assert minilm.post("/api/embed", input=texts, truncate=False).status_code == 400
