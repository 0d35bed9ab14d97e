"""The Responses API through OpenAI's SDKs, on a real server."""

import asyncio
import json
import signal
import sqlite3
from contextlib import closing
from typing import Literal

import openai
import pydantic
import pytest

from tests.support.agents import FILE, codex_request
from tests.support.reference import validate_response, validate_response_event
from tests.support.server import Server

RESPONSES = "/v1/responses"
SHORT = {"model": "tiny", "temperature": 0, "max_output_tokens": 4}
READ = {"type": "function", "name": "read", "parameters": FILE, "strict": True}


def create(server, *, stream=False, **body):
    if not stream:
        return server.openai.responses.create(**SHORT | body)
    with server.openai.responses.stream(**SHORT | body) as events:
        *_, last = events
    return last.response


def test_the_stream_helper_and_a_whole_response_agree(smol):
    body = {"model": "", "input": "Say yes.", "temperature": 0, "max_output_tokens": 60}
    body["instructions"] = "Reply with one word."
    whole = smol.openai.responses.create(**body)
    with smol.openai.responses.stream(**body) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        streamed = stream.get_final_response()
    assert "yes" in whole.output_text.lower()
    assert "".join(deltas) == streamed.output_text == whole.output_text
    assert whole.status == streamed.status == "completed"
    assert streamed.usage.input_tokens_details.cached_tokens > 0


def test_bodies_and_events_fit_both_specifications(tiny):
    body = SHORT | {"input": "Hi", "top_logprobs": 2, "metadata": {"a": "b"}}
    whole = tiny.ask(RESPONSES, **body)
    validate_response(whole)
    assert (whole["status"], whole["usage"]["output_tokens"]) == ("incomplete", 4)
    assert len(whole["output"][0]["content"][0]["logprobs"]) == 4
    events = tiny.events(RESPONSES, **body)
    for event in events:
        validate_response_event(event)
    for response in whole, events[-1]["response"]:
        assert tiny.http.get(f"{RESPONSES}/{response['id']}").json() == response


def test_a_response_has_the_sampling_that_was_used(tiny):
    body = {"input": "Hi", "max_output_tokens": 1, "presence_penalty": 0.5}
    created, *_ = tiny.events(RESPONSES, **body)
    for response in tiny.ask(RESPONSES, **body), created["response"]:
        names = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
        assert [response[name] for name in names] == [1, 1, 0.5, 0]


def test_a_response_that_an_earlier_release_stored_opens_and_goes_on(tiny):
    first = create(tiny, input="Hi")
    newer = "presence_penalty frequency_penalty service_tier max_tool_calls prompt_cache_key"
    with closing(sqlite3.connect(tiny.folder / "data" / "responses.sqlite3")) as database, database:
        [[body]] = database.execute("SELECT body FROM responses WHERE id = ?", [first.id])
        body = {key: value for key, value in json.loads(body).items() if key not in newer.split()}
        older = json.dumps(body | {"temperature": None, "top_p": None})
        database.execute("UPDATE responses SET body = ? WHERE id = ?", [older, first.id])
    opened = tiny.openai.responses.retrieve(first.id)
    assert (opened.output_text, opened.service_tier) == (first.output_text, None)
    second = create(tiny, input="Again", previous_response_id=first.id)
    assert len(tiny.openai.responses.input_items.list(second.id).data) == 3


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop(tiny, stream):
    body = {"stream": stream, "tools": [READ], "max_output_tokens": 100}
    first = create(tiny, input="Read it.", tool_choice={"type": "function", "name": "read"}, **body)
    [call] = first.output
    assert (call.name, json.loads(call.arguments)) == ("read", {"path": "note.txt"})

    def answer(output):
        result = {"type": "function_call_output", "call_id": call.call_id, "output": output}
        more = {"input": [result], "previous_response_id": first.id, "max_output_tokens": 2}
        return create(tiny, **body | more)

    short, long = answer("tea"), answer("tea tea tea")
    assert short.output_text
    assert first.usage.input_tokens < short.usage.input_tokens == long.usage.input_tokens - 2


def test_custom_and_namespaced_tools_are_called_as_the_client_knows_them(tiny):
    pattern = {"type": "grammar", "syntax": "regex", "definition": 'a"b'}
    tools = [{"type": "custom", "name": "say", "format": pattern}]
    [call] = create(
        tiny,
        input="Say it.",
        tools=[{"type": "namespace", "name": "voice", "description": "", "tools": tools}],
        tool_choice={"type": "custom", "name": "say"},
        max_output_tokens=100,
    ).output
    assert (call.type, call.namespace, call.name) == ("custom_tool_call", "voice", "say")
    assert call.input == 'a"b'


def test_the_sdk_parses_structured_output(tiny):
    class Drink(pydantic.BaseModel):
        kind: Literal["tea", "coffee"]

    response = tiny.openai.responses.parse(model="tiny", input="Choose.", text_format=Drink)
    assert response.output_parsed.kind in ("tea", "coffee")


def test_the_agents_sdk_completes_a_run_with_a_tool(tiny, monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    import agents

    asked = []

    @agents.function_tool
    def weather(city: Literal["Oslo", "Lima"]) -> str:
        asked.append(city)
        return "rain"

    class Advice(pydantic.BaseModel):
        umbrella: bool

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{tiny.url}/v1", api_key="unused") as client:
            settings = {"tool_choice": "weather", "temperature": 0}
            agent = agents.Agent(
                name="forecaster",
                model=agents.OpenAIResponsesModel("tiny", client),
                model_settings=agents.ModelSettings(**settings),
                tools=[weather],
                output_type=Advice,
            )
            config = agents.RunConfig(tracing_disabled=True)
            return await agents.Runner.run(agent, "Will it rain?", run_config=config)

    assert isinstance(asyncio.run(run()).final_output, Advice)
    assert asked


def test_what_codex_sends_is_accepted(tiny):
    response = tiny.post(RESPONSES, **codex_request() | SHORT)
    assert response.status_code == 200, response.text
    assert "event: response.incomplete" in response.text
    ignored = response.headers["stoker-ignored"].split(", ")
    assert {"tools.web_search", "reasoning.effort"} <= set(ignored)


def test_the_three_ways_to_go_on_give_one_prompt(tiny):
    first = create(tiny, input="Hi", instructions="These are not inherited.")
    hello, again = ({"role": "user", "content": text} for text in ("Hi", "Again"))
    reference = {"type": "item_reference", "id": first.output[0].id}
    replies = [
        create(tiny, input="Again", previous_response_id=first.id),
        create(tiny, input=[hello, *first.output, again]),
        create(tiny, input=[hello, reference, again]),
    ]
    assert len({(each.usage.input_tokens, each.output_text) for each in replies}) == 1
    for reply in replies:
        items = tiny.openai.responses.input_items.list(reply.id, order="asc", limit=2)
        assert [item.content[0].text for item in items] == ["Hi", first.output_text, "Again"]


def test_a_deleted_response_is_gone_and_a_later_one_goes_on(tiny):
    responses = tiny.openai.responses
    first = create(tiny, input="Hi")
    second = create(tiny, input="Again", previous_response_id=first.id)
    responses.delete(first.id)
    for action in responses.retrieve, responses.delete, responses.input_items.list:
        with pytest.raises(openai.NotFoundError, match=first.id):
            action(first.id)
    with pytest.raises(openai.BadRequestError, match=first.id) as refusal:
        create(tiny, input="Again", previous_response_id=first.id)
    assert refusal.value.code == "previous_response_not_found"
    third = create(tiny, input="More", previous_response_id=second.id)
    assert len(responses.input_items.list(third.id).data) == 5


@pytest.mark.parametrize(
    ("query", "param"),
    [
        ("?stream=true", "stream"),
        ("/input_items?limit=0", "limit"),
        ("/input_items?after=x", "after"),
    ],
)
def test_a_bad_query_is_refused_by_name(tiny, query, param):
    response = tiny.http.get(f"{RESPONSES}/{create(tiny, input='Hi').id}{query}")
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_long_prompt_is_refused_before_the_stream_starts(tiny):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 2048") as refusal:
        create(tiny, input="tea " * 2100, stream=True)
    assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", "input")


def test_a_response_is_acknowledged_if_and_only_if_it_is_on_disk(tmp_path, tiny_folder):
    with Server(tmp_path, tiny_folder) as server:
        unstored = create(server, input="Hi", store=False)
        assert server.http.get(f"{RESPONSES}/{unstored.id}").status_code == 404
        assert not (tmp_path / "data").exists()
        kept = [create(server, input="Hi"), create(server, input="Hi", stream=True)]
        server.stop(signal.SIGKILL)

    with Server(tmp_path, tiny_folder) as server:
        for response in kept:
            assert server.openai.responses.retrieve(response.id).output_text == response.output_text
        with closing(sqlite3.connect(tmp_path / "data" / "responses.sqlite3")) as database:
            database.execute(
                "CREATE TRIGGER full BEFORE INSERT ON responses "
                "BEGIN SELECT RAISE(FAIL, 'the disk is full'); END"
            )
        failed = create(server, input="A private matter", stream=True)
        assert failed.status == "failed"
        assert "the disk is full" in failed.error.message
        with pytest.raises(openai.InternalServerError, match="the disk is full"):
            create(server, input="A private matter")
        assert create(server, input="Hi", store=False).output_text
        assert "private" not in server.log.replace(str(tmp_path), "")
