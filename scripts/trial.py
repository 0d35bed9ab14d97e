"""Uses a trained model as a user would: tools, reasoning, a schema, three SDKs and the page.

usage: python -m scripts.trial MODEL_OR_URL [CHECK ...] [--tokenizer NAME]

Each check prints one line:

    pass   as a user would want
    FAIL   the server's fault, and the exit status is 1
    weak   the model's: from the same prompt, with no grammar or parser, it does no better
    skip   does not apply to this model

Sampling is greedy. Wrong logits would show as `weak`: `divergence.py` measures those.
"""

import argparse
import asyncio
import json
import re
import sys
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from os.path import commonprefix

import agents
import anthropic
import httpx2
import jsonschema
import openai
import transformers
from playwright.sync_api import expect, sync_playwright

import stoker
from tests.support.browser import launch_chromium, new_context
from tests.support.chat_page import ChatPage

PATIENCE_SECONDS = 600
MOST_TOKENS = 80
MOST_TURNS = 3
BUDGET = 24
ENDING_TOKENS = 8
"""The markers and whitespace around reasoning count as reasoning, but not against its budget."""


def strings(*keys):
    properties = {key: {"type": "string"} for key in keys}
    return {
        "type": "object",
        "properties": properties,
        "required": list(keys),
        "additionalProperties": False,
    }


FUNCTIONS = {
    "get_weather": ("Get the current weather in a city.", strings("city")),
    "get_price": ("Get the price of a stock.", strings("ticker")),
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": text, "parameters": schema}}
    for name, (text, schema) in FUNCTIONS.items()
]
ARGUMENT = re.compile(r"""(city|ticker)["']?[:=>]""")
"""As any call format has it, and not as prose would."""
RESULTS = {"Paris": "17 degrees, fog", "Rome": "25 degrees, sun"}
WEATHER = "What is the weather in Paris?"
SUM = "What is 17 + 25?"
PERSON = strings("name", "city")
WARMTH = strings("degrees")
EXTRACT = "Give the name and city as JSON: Ada Lovelace, 36, lives in London."
BRIEF = {"role": "system", "content": "Be brief."}
NO_REASONING = {"reasoning_effort": "none"}


class WeakModelError(Exception):
    pass


class NotApplicableError(Exception):
    pass


@dataclass
class Reply:
    reasoning: str
    text: str
    calls: list
    """Each is a name and its arguments."""
    finish: str
    usage: openai.types.CompletionUsage = field(compare=False, repr=False)
    message: dict = field(compare=False, repr=False)

    @classmethod
    def of(cls, completion):
        [choice] = completion.choices
        message = choice.message.to_dict(exclude_none=True)
        functions = [call["function"] for call in message.get("tool_calls", [])]
        return cls(
            message.get("reasoning_content", ""),
            message.get("content", ""),
            [(function["name"], function["arguments"]) for function in functions],
            choice.finish_reason,
            completion.usage,
            message,
        )

    @property
    def output(self):
        return self.reasoning + self.text + "".join(name + given for name, given in self.calls)


def user(text):
    return {"role": "user", "content": text}


def chat_body(*messages, **fields):
    return {"messages": list(messages), "max_tokens": MOST_TOKENS, "temperature": 0} | fields


def tool_body(*messages, **fields):
    return chat_body(*messages, tools=TOOLS, **NO_REASONING | fields)


def run_tool(arguments):
    return next((text for city, text in RESULTS.items() if city in str(arguments)), "Unknown")


def with_results(body, reply):
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": run_tool(call["function"])}
        for call in reply.message.get("tool_calls", [])
    ]
    return body | {"messages": [*body["messages"], reply.message, *results]}


class Trial:
    def __init__(self, url, tokenizer_name):
        self.url = url
        self.options = {"api_key": "unused", "timeout": PATIENCE_SECONDS, "max_retries": 0}
        self.openai = openai.OpenAI(base_url=f"{url}/v1", **self.options)
        models = httpx2.get(f"{url}/").json()["models"]
        self.model = next(each["id"] for each in models if each["task"] == "generation")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name or self.model)

    def tokenize(self, body):
        return self._post("/tokenize", body)["tokens"]

    def chat(self, body):
        completion = self.openai.chat.completions.create(
            model=self.model, messages=body["messages"], extra_body=body
        )
        return self._sound(Reply.of(completion))

    def stream(self, body):
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        fields = body | {"stream_options": {"include_usage": True}}
        for chunk in self.openai.chat.completions.create(
            model=self.model, messages=body["messages"], stream=True, extra_body=fields
        ):
            state.handle_chunk(chunk)
        return self._sound(Reply.of(state.current_completion_snapshot))

    def unconstrained(self, body):
        """What the model writes after the same prompt, with its control tokens."""
        fields = {"max_tokens": body["max_tokens"], "temperature": 0, "logprobs": 0}
        completion = self._post("/v1/completions", fields | {"prompt": self.tokenize(body)})
        return "".join(completion["choices"][0]["logprobs"]["tokens"])

    def require(self, good, body, reply, *words):
        """A poor reply is the server's fault if it lacks words that the model writes by itself."""
        if good:
            return
        written = self.unconstrained(body)
        lost = [word for word in words if word in written and word not in reply.output]
        assert not lost, f"the model writes {written!r}, and the client gets {reply}"
        raise WeakModelError(repr(written))

    def answer(self, body, *words):
        reply = self.chat(body)
        good = not reply.calls and all(word in reply.text for word in words)
        self.require(good, body, reply, *words)
        return reply

    def weather_calls(self, body, *cities):
        reply = self.chat(body)
        wanted = [("get_weather", json.dumps({"city": city})) for city in cities]
        self.require(reply.calls == wanted, body, reply, "get_weather", *cities)
        return reply

    def require_reuse(self, first, second, reply):
        """Recurrent state resumes only at the end of a turn, so no more is required."""
        history = self.tokenize(first | {"add_generation_prompt": False})
        shared = len(commonprefix([history, self.tokenize(second)]))  # noqa: RUF071
        reused = reply.usage.prompt_tokens_details.cached_tokens
        assert reused >= shared, f"{reused} tokens are reused, and {shared} are shared"
        return f"{reused} of {reply.usage.prompt_tokens} prompt tokens reused"

    @cached_property
    def reasons(self):
        body = chat_body(BRIEF, user(SUM), max_tokens=8, reasoning_effort="medium")
        return bool(self.chat(body).reasoning)

    @cached_property
    def loop(self):
        """The arguments of an agent's calls, and its answer, through chat completions."""
        body, called = tool_body(user(WEATHER)), []
        for _ in range(MOST_TURNS):
            reply = self.chat(body)
            if reply.finish == "length":
                break
            if not reply.calls:
                return called, reply.text
            called += [json.loads(arguments) for _, arguments in reply.calls]
            body = with_results(body, reply)
        raise WeakModelError("it does not finish, in chat completions either")

    def require_same_loop(self, called, answer):
        assert (called, answer) == self.loop, f"{called, answer}, but in a chat {self.loop}"
        if not (called and "17" in answer):
            raise WeakModelError(f"{called, answer}, as in chat completions")
        return repr(answer)

    def _post(self, path, body):
        body = body | {"model": self.model}
        response = httpx2.post(self.url + path, json=body, timeout=PATIENCE_SECONDS)
        return response.raise_for_status().json()

    def _sound(self, reply):
        """What holds whatever a model writes."""
        markers = [each for each in self.tokenizer.get_added_vocab() if each in reply.text]
        assert not markers, f"{markers} is left in the text of {reply}"
        is_call = any(name in reply.text for name in FUNCTIONS) and ARGUMENT.search(reply.text)
        assert not is_call, f"a call is left in the text of {reply}"
        if reply.finish != "length":
            assert (reply.finish == "tool_calls") == bool(reply.calls), reply
            for name, arguments in reply.calls:
                jsonschema.validate(json.loads(arguments), FUNCTIONS[name][1])
        return reply


def require_transformers_ids(trial, messages, *, tools=None, **variables):
    ours = trial.tokenize({"messages": messages, "tools": tools, "chat_template_kwargs": variables})
    theirs = trial.tokenizer.apply_chat_template(
        messages, tools=tools, add_generation_prompt=True, **variables
    )["input_ids"]
    at = len(commonprefix([ours, theirs]))  # noqa: RUF071  (These are no paths.)
    endings = [trial.tokenizer.decode(each[at : at + 12]) for each in (ours, theirs)]
    assert ours == theirs, f"from token {at}, ours and transformers' are {endings}"


def prompt_ids(trial):
    odd = user("  Zürich, 12345.67\n\n\tdef f(): <code>x</code> 你好 🙂 ")
    turns = [user("Hi"), {"role": "assistant", "content": "Hello!"}, odd]
    for messages in ([odd], [BRIEF, odd], turns):
        for variables in ({}, {"enable_thinking": False}):
            require_transformers_ids(trial, messages, **variables)


def prompt_ids_with_tools(trial):
    render = trial.tokenizer.apply_chat_template
    if "get_price" not in render([user(WEATHER)], tools=TOOLS, tokenize=False):
        raise NotApplicableError("the template does not list tools")
    require_transformers_ids(trial, [user(WEATHER)], tools=TOOLS)
    require_transformers_ids(trial, [BRIEF, user(WEATHER)], tools=TOOLS)


def second_turn(trial):
    first = chat_body(BRIEF, user("What is the capital of France?"), **NO_REASONING)
    turns = [*first["messages"], trial.chat(first).message, user("And of Italy?")]
    second = first | {"messages": turns}
    reply = trial.chat(second)
    reuse = trial.require_reuse(first, second, reply)
    trial.require("Rome" in reply.text, second, reply, "Rome")
    return reuse


def tool_call(trial):
    trial.weather_calls(tool_body(user(WEATHER)), "Paris")


def tool_call_with_system_prompt(trial):
    trial.weather_calls(tool_body(BRIEF, user(WEATHER)), "Paris")


def tool_call_streamed(trial):
    body = tool_body(user(WEATHER))
    whole, streamed = trial.chat(body), trial.stream(body)
    assert whole == streamed, f"{whole}, but streamed {streamed}"


def tool_result(trial):
    first = tool_body(user(WEATHER))
    forced = first | {"tool_choice": "required", "parallel_tool_calls": False}
    second = with_results(first, trial.chat(forced))
    reply = trial.chat(second)
    reuse = trial.require_reuse(first, second, reply)
    trial.require("17" in reply.text, second, reply, "17")
    return reuse


def parallel_calls(trial):
    body = tool_body(user("What is the weather in Paris and in Rome?"))
    assert len(trial.chat(body | {"parallel_tool_calls": False}).calls) <= 1, "two calls, not one"
    reply = trial.weather_calls(body, "Paris", "Rome")
    assert (streamed := trial.stream(body)) == reply, f"{reply}, but streamed {streamed}"
    return repr(trial.answer(with_results(body, reply), "17", "25").text)


def tool_choice_none(trial):
    reply = trial.chat(tool_body(user(WEATHER), tool_choice="none", max_tokens=24))
    assert not reply.calls, reply
    assert "tool_call" not in reply.text, reply


def no_tool_needed(trial):
    trial.answer(tool_body(user("What is the capital of France?")), "Paris")


def reasoning(trial):
    if not trial.reasons:
        raise NotApplicableError("the model does not reason")
    body = chat_body(BRIEF, user(SUM), reasoning_effort="medium", max_tokens=400)
    reply = trial.stream(body)
    tokens = reply.usage.completion_tokens_details.reasoning_tokens
    assert 0 < tokens <= reply.usage.completion_tokens, reply.usage
    trial.require("42" in reply.text, body, reply, "42")
    return f"{tokens} tokens of reasoning"


def reasoning_off(trial):
    reply = trial.answer(chat_body(BRIEF, user(SUM), **NO_REASONING), "42")
    assert not reply.reasoning, reply


def within_budget(trial, body):
    if not trial.reasons:
        raise NotApplicableError("the model does not reason")
    reply = trial.chat(body | {"reasoning_effort": "medium", "thinking_budget": BUDGET})
    tokens = reply.usage.completion_tokens_details.reasoning_tokens
    assert tokens <= BUDGET + ENDING_TOKENS, f"{tokens} tokens of reasoning"
    assert reply.text or reply.calls, f"nothing follows the reasoning: {reply}"
    return reply


def reasoning_budget(trial):
    reply = within_budget(trial, chat_body(BRIEF, user(SUM)))
    if "42" not in reply.text:
        raise WeakModelError(repr(reply.text))


def reasoning_then_tool_call(trial):
    reply = within_budget(trial, tool_body(BRIEF, user(WEATHER)))
    if not reply.calls:
        raise WeakModelError(repr(reply.text))


def require_person(text):
    jsonschema.validate(person := json.loads(text), PERSON)
    if person != {"name": "Ada Lovelace", "city": "London"}:
        raise WeakModelError(text)


def fitting(schema):
    wanted = {"name": "reply", "strict": True, "schema": schema}
    return {"type": "json_schema", "json_schema": wanted}


def person_body():
    return chat_body(BRIEF, user(EXTRACT), response_format=fitting(PERSON), **NO_REASONING)


def schema(trial):
    require_person(trial.chat(person_body()).text)


def reasoning_then_schema(trial):
    require_person(within_budget(trial, person_body()).text)


def tools_and_schema(trial):
    first = tool_body(user("How warm is Paris?"), response_format=fitting(WARMTH))
    reply = trial.chat(first | {"tool_choice": "required", "parallel_tool_calls": False})
    jsonschema.validate(json.loads(trial.answer(with_results(first, reply), "17").text), WARMTH)


def agents_sdk(trial):
    called = []

    async def invoke(_, arguments):
        called.append(json.loads(arguments))
        return run_tool(arguments)

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{trial.url}/v1", **trial.options) as client:
            agent = agents.Agent(
                name="trial",
                model=agents.OpenAIResponsesModel(trial.model, client),
                model_settings=agents.ModelSettings(
                    temperature=0, max_tokens=MOST_TOKENS, reasoning={"effort": "none"}
                ),
                tools=[
                    agents.FunctionTool(name, *rest, invoke) for name, rest in FUNCTIONS.items()
                ],
            )
            config = agents.RunConfig(tracing_disabled=True)
            result = agents.Runner.run_streamed(
                agent, WEATHER, max_turns=MOST_TURNS, run_config=config
            )
            async for _ in result.stream_events():
                pass
            return result.final_output

    assert trial.loop
    return trial.require_same_loop(called, asyncio.run(run()))


def anthropic_sdk(trial):
    called = []

    def as_tool(name, description, schema):
        def invoke(**arguments):
            called.append(arguments)
            return run_tool(arguments)

        return anthropic.beta_tool(invoke, name=name, description=description, input_schema=schema)

    assert trial.loop
    with anthropic.Anthropic(base_url=trial.url, **trial.options) as client:
        message = client.beta.messages.tool_runner(
            model=trial.model,
            messages=[user(WEATHER)],
            tools=[as_tool(name, *rest) for name, rest in FUNCTIONS.items()],
            max_tokens=MOST_TOKENS,
            max_iterations=MOST_TURNS,
            thinking={"type": "disabled"},
            stream=True,
            extra_body={"temperature": 0},
        ).until_done()
    return trial.require_same_loop(called, "".join(block.text for block in message.content))


def page(trial):
    """Each turn must show what the API gives for the request that the page sent."""
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright, launch_chromium(playwright) as chromium:
        chat = ChatPage(new_context(chromium).new_page(), trial.url)
        chat.picker.select_option(trial.model)
        chat.set({"System prompt": "Be brief.", "Temperature": "0", "Max tokens": "60"})
        if trial.reasons:
            chat.set({"Reasoning budget": str(BUDGET)})
        for question in (SUM, "And twice that?"):
            chat.ask(question)
            reply = trial.stream(chat.sent[-1])
            shown = (
                chat.reply.locator("details div").text_content(),
                chat.copied("Copy reply"),
            )
            assert shown == (reply.reasoning, reply.text), f"it shows {shown}, not {reply}"
        assert not chat.collect_problems(), chat.problems
        return ", ".join(chat.reply.get_by_role("listitem").all_inner_texts())


CHECKS = {
    check.__name__: check
    for check in (
        *(prompt_ids, prompt_ids_with_tools, second_turn),
        *(tool_call, tool_call_with_system_prompt, tool_call_streamed, tool_result),
        *(parallel_calls, tool_choice_none, no_tool_needed),
        *(reasoning, reasoning_off, reasoning_budget, reasoning_then_tool_call),
        *(schema, reasoning_then_schema, tools_and_schema),
        *(agents_sdk, anthropic_sdk, page),
    )
}


def judge(check, trial):
    try:
        return "pass", check(trial) or ""
    except WeakModelError as error:
        return "weak", str(error)
    except NotApplicableError as error:
        return "skip", str(error)
    except Exception as error:  # An SDK that cannot read a reply raises errors of its own.
        return "FAIL", f"{type(error).__name__}: {error}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("target", help="a model to serve, or the URL of a server with no API key")
    parser.add_argument("checks", nargs="*", help=f"default: all of {', '.join(CHECKS)}")
    parser.add_argument("--tokenizer", help="its name for transformers, if not the model's")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"no check is called {', '.join(unknown)}. --help lists them")
    target, failed = arguments.target, False
    is_running = target.startswith(("http://", "https://"))
    with nullcontext(target) if is_running else stoker.serve(target, disk_cache=False) as url:
        name = arguments.tokenizer or (None if is_running else target)
        trial = Trial(url.rstrip("/").removesuffix("/v1"), name)
        for check in arguments.checks or CHECKS:
            verdict, detail = judge(CHECKS[check], trial)
            print(f"{verdict}  {check:30}{' '.join(detail.split())}".rstrip(), flush=True)
            failed |= verdict == "FAIL"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
