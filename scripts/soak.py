"""Holds a server of its own under mixed load, hang-ups and killed workers, on loopback.

Each answer must equal the one given to the same request alone, or be a known error. The run is ten
rounds, and memory and file descriptors are read between them. Workers are killed in the first five,
so that the rest would show a leak. After each of those five come some of `mishaps.py`, while one
more client times short requests. The exit status is 1 if anything is amiss.
"""

import argparse
import asyncio
import json
import random
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil
from mishaps import Mishaps

from stoker.catalog import find_model

KEYS = [secrets.token_hex(16) for _ in range(4)]
ROUNDS = 10
TOKENS = 8
CLEAR_ERRORS = {"worker_lost", "queue_full", "queue_timeout"}
MOST_GROWTH = 1.05
CHAT = "/v1/chat/completions"
ACTIONS = [
    *("whole", "streamed", "messages", "responses", "completion", "hang_up", "embedding"),
    *("foreign_constraint", "tool_call", "mistake"),
]
VECTORS = {}


class RefusedError(Exception):
    """The server's own account of a failure."""


def checked(body):
    if error := body.get("error"):
        raise RefusedError(error.get("code") or error["type"])
    return body


def expect(got, wanted):
    if got != wanted:
        raise AssertionError(f"got {got!r} for {wanted!r}")


def chat(question, **more):
    messages = [{"role": "user", "content": question}]
    return {"messages": messages, "temperature": 0, "max_tokens": TOKENS} | more


class Client:
    def __init__(self, url, key):
        headers = {"authorization": f"Bearer {key}"}
        self.key = key
        self.http = httpx2.AsyncClient(
            base_url=url, headers=headers, timeout=300, trust_env=False, verify=False
        )

    async def post(self, path, body):
        response = await self.http.post(path, json=body)
        if path == "/v1/messages" and response.status_code in (429, 503):
            raise RefusedError("queue_full" if response.status_code == 429 else "worker_lost")
        return checked(response.json())

    async def pieces(self, body):
        async with self.http.stream("POST", CHAT, json=body | {"stream": True}) as response:
            if response.status_code != 200:
                checked(json.loads(await response.aread()))
            async for line in response.aiter_lines():
                if line == "data: [DONE]":
                    return
                if line.startswith("data: "):
                    yield checked(json.loads(line[6:]))["choices"][0]["delta"].get("content") or ""
        raise AssertionError("the stream has no end")

    async def whole(self, question, answer):
        reply = await self.post(CHAT, chat(question, n=random.choice([1, 1, 4])))
        expect({choice["message"]["content"] for choice in reply["choices"]}, {answer})

    async def streamed(self, question, answer):
        expect("".join([piece async for piece in self.pieces(chat(question))]), answer)

    async def messages(self, question, answer):
        expect((await self.post("/v1/messages", chat(question)))["content"][0]["text"], answer)

    async def responses(self, question, answer):
        body = {"input": question, "temperature": 0, "max_output_tokens": TOKENS}
        path = f"/v1/responses/{(await self.post('/v1/responses', body))['id']}"
        expect((await self.http.get(path)).json()["output"][0]["content"][0]["text"], answer)
        stranger = {"authorization": f"Bearer {KEYS[KEYS.index(self.key) - 1]}"}
        expect((await self.http.get(path, headers=stranger)).status_code, 404)

    async def completion(self, *_):
        """A prompt and a grammar that are both new, so that the caches keep turning over."""
        prompt, word = secrets.token_hex(random.randint(4, 100)), secrets.token_hex(4)
        body = {"prompt": prompt, "echo": True, "structured_outputs": {"choice": [word]}}
        expect((await self.post("/v1/completions", body))["choices"][0]["text"], prompt + word)

    async def foreign_constraint(self, question, _):
        """In the fields of llama-server and of vLLM."""
        word = secrets.token_hex(2)
        field = random.choice(
            [{"grammar": f'root ::= "{word}"'}, {"guided_regex": word}, {"guided_choice": [word]}]
        )
        reply = await self.post(CHAT, chat(question, seed=-1, temperature=1, **field))
        expect(reply["choices"][0]["message"]["content"], word)

    async def tool_call(self, question, _):
        """One of its schemas is sloppy, as an MCP server's may be."""
        schema = {"properties": {"word": {"const": question[:9]}}, "required": ["word"]}
        functions = [
            {"name": "say", "parameters": schema | {"type": "object"}},
            {"name": "other", "parameters": {"properties": {"meta": {"$ref": "#/nothing"}}}},
        ]
        tools = [{"type": "function", "function": each} for each in functions]
        choice = {"type": "function", "function": {"name": "say"}}
        body = chat("Go.", tools=tools, tool_choice=choice, max_tokens=64)
        call = (await self.post(CHAT, body))["choices"][0]["message"]["tool_calls"][0]
        expect(json.loads(call["function"]["arguments"]), {"word": question[:9]})

    async def hang_up(self, question, _):
        with suppress(TimeoutError):
            async with asyncio.timeout(random.random() / 2):
                async for _ in self.pieces(chat(question, max_tokens=500, ignore_eos=True)):
                    pass

    async def embedding(self, question, _):
        """The same text twice, around another."""
        reply = await self.post("/v1/embeddings", {"input": [question, "Other.", question]})
        for vector in (reply["data"][0]["embedding"], reply["data"][2]["embedding"]):
            errors = (abs(a - b) for a, b in zip(vector, VECTORS[question], strict=True))
            expect(max(errors) < 1e-3, True)

    async def mistake(self, *_):
        expect((await self.http.post(CHAT, content="{")).status_code, 400)
        expect((await self.http.get("/metrics")).status_code, 200)


async def reference_answers(url):
    """Only where no token is a near tie, which rounding in a batch could turn."""
    client, answers = Client(url, KEYS[0]), {}
    async with client.http:
        for number in range(400):
            question = f"Say something about the number {number * 7919}." * (1 + number % 5)
            [choice] = (await client.post(CHAT, chat(question, top_logprobs=2)))["choices"]
            tops = [each["top_logprobs"] for each in choice["logprobs"]["content"]]
            clear = all(best["logprob"] - second["logprob"] > 0.02 for best, second in tops)
            if clear and (text := choice["message"]["content"]) and text not in answers.values():
                answers[question] = text
                reply = await client.post("/v1/embeddings", {"input": question})
                VECTORS[question] = reply["data"][0]["embedding"]
            if len(answers) == 32:
                break
    if len(answers) < 8:
        sys.exit("This model gives too few distinct answers to tell a mix-up.")
    return list(answers.items())


async def keep_asking(client, answers, until, pause, tally):
    async with client.http:
        while time.monotonic() < until:
            await asyncio.sleep(random.uniform(0, 2 * pause))
            action = random.choice(ACTIONS)
            try:
                await getattr(client, action)(*random.choice(answers))
                tally["hung up" if action == "hang_up" else "right"] += 1
            except Exception as error:
                clear = isinstance(error, RefusedError) and str(error) in CLEAR_ERRORS
                tally[str(error) if clear else "WRONG"] += 1
                if not clear:
                    print(f"{action}: {error!r}", flush=True)


async def kill_a_worker(server, after, tally):
    await asyncio.sleep(after)
    if workers := sorted(server.children(), key=lambda worker: worker.memory_info().rss):
        workers[-1 if tally["workers killed"] % 3 < 2 else 0].kill()
        tally["workers killed"] += 1


async def soak(url, server, options, mishaps):
    answers, tally, readings = await reference_answers(url), Counter(), []
    seconds = options.minutes * 60 / ROUNDS
    print(f"{len(answers)} questions\nround  server MB  workers MB  descriptors  requests")
    for number in range(ROUNDS):
        until = time.monotonic() + seconds
        clients = [Client(url, KEYS[at % len(KEYS)]) for at in range(options.clients)]
        work = [keep_asking(client, answers, until, options.pause, tally) for client in clients]
        if number < ROUNDS // 2:
            work += [kill_a_worker(server, seconds * share, tally) for share in (0.1, 0.7)]
        await asyncio.gather(*work)
        if number < ROUNDS // 2:
            await mishaps.run(url, KEYS, server, slice(number, None, ROUNDS // 2))
        await asyncio.sleep(0.5)
        workers = server.children()
        memory = [process.memory_info().rss / 1e6 for process in (server, *workers)]
        descriptors = sum(process.num_fds() for process in (server, *workers))
        readings.append((memory[0], sum(memory[1:]), descriptors))
        print("{:5} {:10.1f} {:11.1f} {:12}".format(number + 1, *readings[-1]), end="")
        print(f" {tally.total() - tally['workers killed']:9}", flush=True)
    print(json.dumps(tally))
    print(mishaps.table())
    return [*faults(tally, readings), *mishaps.faults]


def faults(tally, readings):
    server, workers, descriptors = zip(*readings, strict=True)
    if tally["WRONG"] or tally["right"] < tally.total() / 2:
        yield "Answers were wrong, or too few were right."
    if server[-1] > server[6] * MOST_GROWTH:
        yield "The server's memory grew after round 7."
    if workers[-1] > workers[6] * MOST_GROWTH:
        yield "The workers' memory grew after round 7."
    if descriptors[-1] > max(descriptors[:6]):
        yield "File descriptors leaked."


@contextmanager
def running_server(options, folder):
    log = folder / "log"
    flags = "--port 0 --max-queue 16 --disk-cache-size 20MB"
    command = [sys.executable, "-m", "stoker", "serve", options.model, options.embedding_model]
    command += [*flags.split(), "--cache-dir", folder / "cache", "--data-dir", folder / "data"]
    command += ["--api-key", ",".join(KEYS), "--models-dir", folder / "models"]
    command += ["--alias", f"*={find_model(options.model).id}"]
    with (
        log.open("w") as output,
        subprocess.Popen([*command, *options.flags], stdout=output, stderr=output) as process,
    ):
        try:
            while not (found := re.search(r"Base URL +(\S+)/v1", log.read_text())):
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.2)
            yield found[1], psutil.Process(process.pid)
        finally:
            process.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the server.")
    parser.add_argument("model", help="one with safetensors weights")
    parser.add_argument("embedding_model")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--pause", type=float, default=1, help="mean seconds between requests")
    options, options.flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        mishaps = Mishaps(find_model(options.model).path, Path(name) / "models")
        with running_server(options, Path(name)) as (url, server):
            problems = asyncio.run(soak(url, server, options, mishaps))
        if 'File "' in (Path(name) / "log").read_text():
            problems.append("The server logged a traceback.")
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
