"""What is measured. Each workload gives one figure."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import pairwise

from stoker.bench import bystander, tasks
from stoker.bench.bulk import RECORDS, records_a_second
from stoker.bench.client import Exchange
from stoker.bench.errors import BenchError
from stoker.bench.extraction import MOST_TOKENS, ORDER, check_order, record_format
from stoker.bench.pictures import screenshot
from stoker.bench.trial import Trial
from stoker.core.requests import Json

_USERS = 8
_CONVERSATIONS = 24
_TEXTS = 512
_EMBEDDING_CLIENTS = 32

Run = Callable[[Trial], Awaitable[float]]


@dataclass(frozen=True, slots=True)
class Workload:
    name: str
    title: str
    unit: str
    run: Run
    chats: bool

    @property
    def higher_is_better(self) -> bool:
        return self.unit.endswith(("/s", "%"))


WORKLOADS: dict[str, Workload] = {}


def _workload(title: str, unit: str, *, chats: bool = True) -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        name = run.__name__.replace("_", "-")
        WORKLOADS[name] = Workload(name, title, unit, run, chats)
        return run

    return register


@_workload("One user, writing a story", "tokens/s")
async def decode(trial: Trial) -> float:
    exchange = await trial.client.chat(trial.fresh(trial.prose.story_request()), 96)
    return trial.cold(exchange).tokens_a_second


@_workload("One user, asking for an explanation or a letter at temperature 0", "tokens/s")
async def prose(trial: Trial) -> float:
    return await _greedy_speed(trial, trial.prose.one_of(tasks.PROSE))


@_workload("One user, asking for new code at temperature 0", "tokens/s")
async def code(trial: Trial) -> float:
    return await _greedy_speed(trial, trial.prose.one_of(tasks.CODE))


@_workload("A cold 1,500-token prompt, time to first token", "s")
async def prompt(trial: Trial) -> float:
    exchange = await trial.client.chat(trial.fresh("Summarise this.", tokens=1500), 1)
    return trial.cold(exchange).first_token_seconds


@_workload("8 users at once, 250 tokens in and 64 out", "tokens/s")
async def users(trial: Trial) -> float:
    prompts = [trial.fresh(trial.prose.story_request(), tokens=250) for _ in range(_USERS)]
    exchanges = await asyncio.gather(*(trial.client.chat(each, 64) for each in prompts))
    return sum(trial.cold(each).reply_tokens for each in exchanges) / _span(exchanges)


@_workload("8 users with one cold 1,000-token system prompt, until all finish", "s")
async def shared_prompt(trial: Trial) -> float:
    system, _ = trial.fresh("", tokens=1000)
    prompts = [[system, _user(trial.prose.story_request())] for _ in range(_USERS)]
    exchanges = await asyncio.gather(*(trial.client.chat(each, 32) for each in prompts))
    trial.cold(min(exchanges, key=lambda each: each.reused_tokens))
    return _span(exchanges)


@_workload("Rewriting a function with a small change", "tokens/s")
async def rewrite(trial: Trial) -> float:
    task = "Rename the variable `lines` to `report`, and write out the whole function again."
    question = f"```python\n{trial.prose.function()}```\n{task}"
    exchange = await trial.client.chat(trial.fresh(question), 160, temperature=0)
    return trial.cold(exchange).tokens_a_second


@_workload("Longest pause in a chat while a 1,500-token prompt arrives", "s")
async def gap(trial: Trial) -> float:
    return await _longest_pause(trial, trial.fresh("Summarise this.", tokens=1500))


@_workload("A second start, from the command to a first token", "s")
async def start(trial: Trial) -> float:
    launched = await trial.target.restart()
    return (await trial.client.chat(trial.fresh("Hello."), 1)).ended - launched


@_workload("A 3,000-token prompt seen before a restart, time to first token", "s")
async def restart(trial: Trial) -> float:
    messages = trial.fresh("Summarise this.", tokens=3000)
    trial.cold(await trial.client.chat(messages, 1))
    await trial.target.restart()
    return (await trial.client.chat(messages, 1)).first_token_seconds


@_workload("An agent's 10 turns, growing to 6,000 tokens", "s")
async def agent(trial: Trial) -> float:
    messages = trial.fresh("What happened first?", tokens=1500)
    exchanges = [trial.cold(await trial.client.chat(messages, 32))]
    for _ in range(9):
        result = _user(f"The search found this: {trial.text(445)} What happened next?")
        messages += [_assistant(exchanges[-1].text), result]
        exchanges.append(await trial.client.chat(messages, 32))
    return _span(exchanges)


@_workload("24 conversations taking turns, 24,576 tokens in all, tokens recomputed", "tokens")
async def conversations(trial: Trial) -> float:
    """Each is long from its first turn, so that a small cache is short of room in all three."""
    histories = [trial.fresh("What happened first?", tokens=904) for _ in range(_CONVERSATIONS)]
    turns = [[trial.cold(await trial.client.chat(messages, 8)) for messages in histories]]
    for _ in range(2):
        for messages, last in zip(histories, turns[-1], strict=True):
            question = _user(f"{trial.text(33)} What happened next?")
            messages += [_assistant(last.text), question]
        turns.append([await trial.client.chat(messages, 8) for messages in histories])
    # Replies do not count as seen: sent back as text, they may split into other tokens.
    return sum(
        max(0, earlier.prompt_tokens - later.reused_tokens)
        for conversation in zip(*turns, strict=True)
        for earlier, later in pairwise(conversation)
    )


@_workload("Extracting a five-field record", "s")
async def extract(trial: Trial) -> float:
    messages = trial.fresh(f"Extract the order as JSON. {trial.prose.order()}")
    exchange = await trial.client.chat(
        messages, MOST_TOKENS, ignore_eos=False, temperature=0, response_format=record_format(ORDER)
    )
    check_order(exchange.text)
    return trial.cold(exchange).seconds


@_workload(f"{RECORDS} extractions with one cold 500-token instruction", "records/s")
async def bulk(trial: Trial) -> float:
    return await records_a_second(trial)


@_workload("A chat's longest time to first token during a batch, against idle", "times as long")
async def batch_prompt(trial: Trial) -> float:
    return await bystander.first_token_ratio(trial)


@_workload("Share of its speed that a chat keeps during a batch", "%")
async def batch_decode(trial: Trial) -> float:
    return await bystander.speed_kept(trial)


@_workload("A token inside a JSON string, against a free one", "times as long")
async def constrained(trial: Trial) -> float:
    story = record_format({"story": {"type": "string", "minLength": 2000}})
    messages = trial.fresh(trial.prose.story_request())
    bound = await trial.client.chat(messages, 96, ignore_eos=False, response_format=story)
    free = await trial.client.chat(messages, 96)
    return free.tokens_a_second / bound.tokens_a_second


@_workload("A question about a new picture of 1280 by 960, time to first token", "s")
async def picture(trial: Trial) -> float:
    return trial.cold(await trial.client.chat(_about_a_picture(trial), 1)).first_token_seconds


@_workload("A second question about that picture, time to first token", "s")
async def picture_again(trial: Trial) -> float:
    messages = _about_a_picture(trial)
    first = trial.cold(await trial.client.chat(messages, 8))
    messages += [_assistant(first.text), _user("What number is at its top?")]
    return (await trial.client.chat(messages, 1)).first_token_seconds


@_workload("Longest pause in a chat while a new picture arrives", "s")
async def picture_gap(trial: Trial) -> float:
    return await _longest_pause(trial, _about_a_picture(trial))


@_workload("512 texts of mixed length in one request", "texts/s", chats=False)
async def embed(trial: Trial) -> float:
    texts = trial.prose.mixed(_TEXTS)
    began = time.perf_counter()
    await trial.client.embed(texts)
    return _TEXTS / (time.perf_counter() - began)


@_workload("32 clients sending one text each", "texts/s", chats=False)
async def embed_clients(trial: Trial) -> float:
    texts = iter(trial.prose.mixed(_TEXTS))

    async def send_one_by_one() -> None:
        for text in texts:
            await trial.client.embed([text])

    began = time.perf_counter()
    await asyncio.gather(*(send_one_by_one() for _ in range(_EMBEDDING_CLIENTS)))
    return _TEXTS / (time.perf_counter() - began)


async def _greedy_speed(trial: Trial, request: str) -> float:
    """The prompt is not made fresh: it is not timed, and any change would change the reply."""
    exchange = await trial.client.chat([_user(request)], 192, ignore_eos=False, temperature=0)
    if exchange.reply_tokens < 64:
        raise BenchError(f"its reply of {exchange.reply_tokens} tokens is too short to time")
    return exchange.tokens_a_second


async def _longest_pause(trial: Trial, messages: list[Json]) -> float:
    chat, flowing = Exchange(), asyncio.Event()
    story = trial.fresh(trial.prose.story_request())
    running = asyncio.create_task(trial.client.chat(story, 1900, into=chat, on_text=flowing.set))
    running.add_done_callback(lambda _: flowing.set())
    try:
        await flowing.wait()
        long = trial.cold(await trial.client.chat(messages, 1))
        if running.done():
            running.result()
            raise BenchError("the chat ended before the long prompt was answered")
    finally:
        running.cancel()
        await asyncio.wait([running])
    return chat.longest_gap(until=long.ended)


def _about_a_picture(trial: Trial) -> list[Json]:
    question = {"type": "text", "text": "What is this page about?"}
    return [{"role": "user", "content": [screenshot(trial.prose.words(200)), question]}]


def _span(exchanges: list[Exchange]) -> float:
    return max(each.ended for each in exchanges) - min(each.sent for each in exchanges)


def _user(text: str) -> Json:
    return {"role": "user", "content": text}


def _assistant(text: str) -> Json:
    return {"role": "assistant", "content": text}
