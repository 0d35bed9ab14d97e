import json
import re
import shutil
from pathlib import Path

import jsonschema
import openai
import pytest
from pydantic import BaseModel

from tests.chat.templates import TEMPLATES
from tests.support.reference import validate_openai
from tests.support.server import Server

CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}, "unit": {"enum": ["C", "F"]}},
    "required": ["city", "unit"],
}
WEATHER = {"name": "get_weather", "description": "Tells the weather.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": each} for each in (WEATHER, {"name": "now"})]
NAMED = {"type": "function", "function": {"name": "get_weather"}}
CALLING = {"messages": QUESTION, "tools": TOOLS, "tool_choice": NAMED, "seed": 0}


class Forecast(BaseModel):
    """Tells the weather in a city."""

    city: str


def test_a_full_loop_through_the_sdk(smol):
    arguments = {
        "model": None,
        "tools": [openai.pydantic_function_tool(Forecast)],
        "temperature": 0,
    }
    with smol.openai.chat.completions.stream(
        messages=QUESTION, tool_choice="required", parallel_tool_calls=False, **arguments
    ) as stream:
        [choice] = stream.get_final_completion().choices
    [call] = choice.message.tool_calls
    assert call.function.parsed_arguments == Forecast(city="Paris")
    assert choice.finish_reason == "tool_calls"

    result = {"role": "tool", "tool_call_id": call.id, "content": "It is 17 degrees and foggy."}
    answer = smol.openai.chat.completions.create(
        messages=[*QUESTION, choice.message, result], tool_choice="none", max_tokens=30, **arguments
    )
    assert "17" in answer.choices[0].message.content


def test_a_named_call_is_made_on_every_back_end(each_backend):
    reply = each_backend.ask(CHAT, **CALLING, n=3)
    ids = set()
    for choice in reply["choices"]:
        [call] = choice["message"]["tool_calls"]
        jsonschema.validate(json.loads(call["function"]["arguments"]), PARAMETERS)
        assert (choice["message"]["content"], choice["finish_reason"]) == (None, "tool_calls")
        ids.add(call["id"])
    assert len(ids) == 3


def test_a_streamed_call_is_the_whole_one_in_pieces(tiny):
    *chunks, done = tiny.events(CHAT, **CALLING)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    first, *rest = [call for delta in deltas for call in delta.get("tool_calls", [])]
    assert (first["type"], first["function"]) == (
        "function",
        {"name": "get_weather", "arguments": ""},
    )
    assert first["id"].startswith("call_")
    assert len(rest) > 2
    assert {call["index"] for call in (first, *rest)} == {0}
    assert not any(delta.get("content") for delta in deltas)
    assert (chunks[-1]["choices"][0]["finish_reason"], done) == ("tool_calls", "[DONE]")
    whole = tiny.ask(CHAT, **CALLING)
    [call] = whole["choices"][0]["message"]["tool_calls"]
    assert "".join(each["function"]["arguments"] for each in rest) == call["function"]["arguments"]
    validate_openai(whole, "CreateChatCompletionResponse")
    for chunk in chunks:
        validate_openai(chunk, "CreateChatCompletionStreamResponse")


def test_a_call_cut_off_ends_as_length(tiny):
    used = tiny.ask(CHAT, **CALLING)["usage"]["completion_tokens"]
    [choice] = tiny.ask(CHAT, **CALLING, max_tokens=used - 12)["choices"]
    assert choice["finish_reason"] == "length"
    assert choice["message"]["tool_calls"][0]["function"]["arguments"].startswith('{"city"')


def test_with_auto_a_model_that_begins_no_call_is_free(smol):
    messages = [{"role": "user", "content": "Hello!"}]
    body = {"messages": messages, "tools": TOOLS, "temperature": 0, "max_tokens": 8}
    prompt = smol.ask("/tokenize", messages=messages, tools=TOOLS)["tokens"]
    free = smol.ask("/v1/completions", prompt=prompt, temperature=0, max_tokens=8)
    message = smol.ask(CHAT, **body)["choices"][0]["message"]
    assert message["content"] == free["choices"][0]["text"]


def test_the_older_functions_are_answered_in_kind(tiny):
    body = {"functions": [WEATHER], "function_call": {"name": "get_weather"}, "seed": 0}
    [choice] = tiny.ask(CHAT, messages=QUESTION, **body)["choices"]
    assert choice["finish_reason"] == "function_call"
    jsonschema.validate(json.loads(choice["message"]["function_call"]["arguments"]), PARAMETERS)
    history = [choice["message"], {"role": "function", "name": "get_weather", "content": "Fog"}]
    tokens = tiny.ask("/tokenize", messages=QUESTION + history, **body)["tokens"]
    assert "get_weather returned:\nFog" in tiny.ask("/detokenize", tokens=tokens)["prompt"]


STRICT_AND_FLAWED = {"name": "f", "parameters": {"type": "dict"}, "strict": True}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS[1:], "tool_choice": NAMED}, "tool_choice"),
        ({"tools": [{"function": STRICT_AND_FLAWED}]}, "tools"),
    ],
)
def test_a_demand_that_cannot_be_met_is_refused(tiny, body, param):
    response = tiny.post(CHAT, messages=QUESTION, stream=True, **body)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_reasoning_model_thinks_within_its_budget_and_then_calls(tiny_folder, tmp_path):
    folder = shutil.copytree(tiny_folder, tmp_path / "thinker")
    (folder / "chat_template.jinja").write_text(TEMPLATES["QwenXml"])
    with Server(tmp_path, folder) as server:
        reply = server.ask(CHAT, **CALLING, thinking_budget=12)
        *chunks, _ = server.events(CHAT, **CALLING, thinking_budget=12)
    message = reply["choices"][0]["message"]
    jsonschema.validate(json.loads(message["tool_calls"][0]["function"]["arguments"]), PARAMETERS)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    streamed = "".join(delta.get("reasoning_content", "") for delta in deltas)
    assert streamed == message["reasoning_content"] != ""
    assert 12 < reply["usage"]["completion_tokens_details"]["reasoning_tokens"] < 20


def test_the_examples_in_the_manual_run(smol, capsys):
    manual = (Path(__file__).parents[2] / "docs/tools.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        names = {}
        exec(example.replace("http://127.0.0.1:8000", smol.url), names)
        names["client"].close()
    record, answer = capsys.readouterr().out.split("\n", 1)
    assert record == "name='Ada Lovelace' age=36"
    assert "foggy" in answer
