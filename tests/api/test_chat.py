"""Chat with a real model, through the official SDK."""

import math

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.models import SMOL, smol_folder
from tests.support.reference import validate_openai
from tests.support.server import Server

CHAT = "/v1/chat/completions"
FRANCE = [{"role": "user", "content": "What is the capital of France?"}]


def ask(server, **fields):
    fields = {"model": SMOL, "messages": FRANCE, "temperature": 0} | fields
    return server.openai.chat.completions.create(**fields)


@pytest.fixture(scope="module")
def answer(smol):
    return ask(smol, max_tokens=200, logprobs=True, top_logprobs=3)


def test_it_answers_and_stops_by_itself(answer):
    assert "Paris" in answer.choices[0].message.content
    assert answer.choices[0].finish_reason == "stop"
    assert answer.model == SMOL
    validate_openai(answer.to_dict(), "CreateChatCompletionResponse")


def test_prompt_and_answer_are_those_of_transformers(smol, tmp_path):
    import transformers

    with Server(tmp_path, SMOL, "--precision", "full") as float32:
        answer = ask(float32, max_tokens=40)
    tokenizer = transformers.AutoTokenizer.from_pretrained(smol_folder())
    model = transformers.AutoModelForCausalLM.from_pretrained(smol_folder(), dtype="float32")
    inputs = tokenizer.apply_chat_template(FRANCE, add_generation_prompt=True, return_tensors="pt")
    prompt = inputs["input_ids"][0].tolist()
    reply = model.generate(**inputs, do_sample=False, max_new_tokens=40)[0, len(prompt) :]

    assert smol.ask("/tokenize", messages=FRANCE)["tokens"] == prompt
    assert answer.choices[0].message.content == tokenizer.decode(reply, skip_special_tokens=True)
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(prompt), len(reply))
    assert answer.usage.total_tokens == len(prompt) + len(reply)


def test_logprobs_spell_the_answer(answer):
    scored = answer.choices[0].logprobs.content
    assert b"".join(bytes(each.bytes) for each in scored).decode() == (
        answer.choices[0].message.content
    )
    for each in scored:
        values = [other.logprob for other in each.top_logprobs]
        assert values == sorted(values, reverse=True)
        assert (len(values), values[0]) == (3, each.logprob)
        assert sum(map(math.exp, values)) <= 1.0001


def test_a_stream_is_the_same_answer_token_by_token(smol, answer):
    *chunks, last = ask(smol, max_tokens=200, stream=True, stream_options={"include_usage": True})

    assert chunks[0].choices[0].delta.role == "assistant"
    texts = [text for chunk in chunks if (text := chunk.choices[0].delta.content)]
    assert "".join(texts) == answer.choices[0].message.content
    assert len(texts) == answer.usage.completion_tokens - 1
    assert [chunk.choices[0].finish_reason for chunk in chunks][-2:] == [None, "stop"]
    assert last.choices == []
    assert last.usage.total_tokens == answer.usage.total_tokens
    for chunk in (*chunks, last):
        validate_openai(chunk.to_dict(), "CreateChatCompletionStreamResponse")


def test_the_sdks_stream_helper_works(smol, answer):
    with smol.openai.chat.completions.stream(model=SMOL, messages=FRANCE, temperature=0) as stream:
        final = stream.get_final_completion()
    assert final.choices[0].message.content == answer.choices[0].message.content


def test_no_part_of_a_stop_string_is_sent(smol, answer):
    whole = answer.choices[0].message.content
    stop = "nce is Pa"
    chunks = list(ask(smol, stop=["unrelated", stop], stream=True))

    sent = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert sent == whole[: whole.index(stop)]
    assert chunks[-1].choices[0].finish_reason == "stop"


def test_ignore_eos_runs_on_to_the_limit(smol, answer):
    limit = answer.usage.completion_tokens + 2
    reply = ask(smol, max_completion_tokens=limit, extra_body={"ignore_eos": True})
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (limit, "length")


def test_the_next_turn_reuses_the_last(smol, answer):
    said = {"role": "assistant", "content": answer.choices[0].message.content}
    apart = {"extra_body": {"cache_salt": "two turns"}}
    ask(smol, **apart)
    reply = ask(smol, messages=[*FRANCE, said, {"content": "Why?"}], max_tokens=1, **apart)
    # The last token of a reply is sampled but never computed.
    assert reply.usage.prompt_tokens_details.cached_tokens == answer.usage.total_tokens - 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_loop_with_a_custom_tool(tiny, stream):
    pattern = {"type": "grammar", "grammar": {"syntax": "regex", "definition": 'a"é\\nb'}}
    say = {"type": "custom", "custom": {"name": "say", "format": pattern}}
    fields = {"model": "tiny", "tools": [say], "max_tokens": 100}
    choice = {"type": "custom", "custom": {"name": "say"}}
    if stream:
        state = ChatCompletionStreamState()
        for chunk in ask(tiny, tool_choice=choice, stream=True, **fields):
            state.handle_chunk(chunk)
        reply = state.current_completion_snapshot
    else:
        reply = ask(tiny, tool_choice=choice, **fields)
    message = reply.choices[0].message.model_dump(exclude_none=True, warnings=False)
    [call] = message["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "say", "input": 'a"é\nb'})
    assert reply.choices[0].finish_reason == "tool_calls"

    result = {"role": "tool", "tool_call_id": call["id"], "content": [{"city": "Oslo"}]}
    tokens = tiny.ask("/tokenize", messages=[*FRANCE, message, result], tools=[say])["tokens"]
    prompt = tiny.ask("/detokenize", tokens=tokens)["prompt"]
    assert '{"input": "a\\"é\\nb"}' in prompt
    assert '[{"city": "Oslo"}]' in prompt
