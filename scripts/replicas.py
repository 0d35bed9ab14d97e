"""Prints what a second one-core replica adds, and how often a conversation finds its prefix.

It needs Linux, two cores and the extra `cluster`. All that it starts listens on loopback.

usage: python scripts/replicas.py [--model MODEL] [--seconds 25] [--turns 4]
"""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from statistics import fmean

import httpx2

from stoker.bench.client import Client, Exchange, first_model
from stoker.bench.prose import Prose
from stoker.bench.target import free_port

USERS_FOR_EACH_REPLICA = 8
CONVERSATIONS = 16
HIT = 0.9
"""A turn hits if it reuses this share of the last turn's prompt."""
PATIENCE_SECONDS = 300


@contextmanager
def stoker(*arguments, before=()):
    """Yields its URL."""
    port = free_port()
    command = [*before, sys.executable, "-m", "stoker", *arguments, "--port", port]
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("STOKER_")
    }
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [*map(str, command), "--host", "127.0.0.1"], env=environment, stdout=log, stderr=log
        )
        try:
            url = f"http://127.0.0.1:{port}"
            if not wait_for(f"{url}/health", lambda: process.poll() is None):
                log.seek(0)
                sys.exit(f"stoker {arguments[0]} did not start:\n{log.read()}")
            yield url
        finally:
            process.terminate()
            process.wait()


def wait_for(url, alive=lambda: True, ready=lambda response: response.is_success):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while alive() and time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if ready(httpx2.get(url, trust_env=False)):
                return True
        time.sleep(0.2)
    return False


@contextmanager
def gateway(replicas):
    def routes_to_all(response):
        return response.json().get("healthy_workers") == len(replicas)

    with stoker("gateway", *replicas, "--prometheus-port", free_port()) as url:
        if not wait_for(f"{url}/readiness", ready=routes_to_all):
            sys.exit("The gateway did not find its replicas.")
        yield url


def measure(url, work, *arguments):
    async def run():
        async with httpx2.AsyncClient(
            base_url=f"{url}/v1/", timeout=PATIENCE_SECONDS, trust_env=False
        ) as http:
            return await work(Client(http, await first_model(http)), *arguments)

    return asyncio.run(run())


async def throughput(client, users, seconds):
    """Tokens a second while every user keeps a request open. The first fifth is a warm-up."""
    exchanges = []

    async def keep_asking(user):
        prose = Prose(f"{users} {user}")
        while True:
            exchanges.append(Exchange())
            asked = [{"role": "user", "content": f"{prose.words(12)} {prose.story_request()}"}]
            # Lengths differ, so that the users do not move in step.
            await client.chat(asked, 48 + 4 * (user % USERS_FOR_EACH_REPLICA), into=exchanges[-1])

    start = time.perf_counter() + seconds / 5
    tasks = [asyncio.create_task(keep_asking(user)) for user in range(users)]
    failed, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_EXCEPTION)
    elapsed = time.perf_counter() - start
    for task in tasks:
        task.cancel()
    for task in failed:
        task.result()
    await asyncio.wait(tasks)
    return sum(tokens_since(start, exchange) for exchange in exchanges) / elapsed


def tokens_since(start, exchange):
    """A piece of text is one token, unless the usage of a finished reply says otherwise."""
    weight = exchange.reply_tokens / max(len(exchange.arrivals), 1) if exchange.usage else 1
    return weight * sum(arrival >= start for arrival in exchange.arrivals)


async def prefix_hits(client, turns):
    async def converse(number):
        prose = Prose(f"conversation {number}")
        messages, exchanges = [{"role": "system", "content": f"{number}. {prose.words(60)}"}], []
        for _ in range(turns):
            messages.append({"role": "user", "content": prose.words(12)})
            exchanges.append(await client.chat(messages, 12))
            messages.append({"role": "assistant", "content": exchanges[-1].text})
        return [
            later.reused_tokens >= HIT * earlier.prompt_tokens
            for earlier, later in pairwise(exchanges)
        ]

    conversations = await asyncio.gather(*map(converse, range(CONVERSATIONS)))
    return [hit for hits in conversations for hit in hits]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seconds", type=float, default=25, help="of load on each fleet")
    parser.add_argument("--turns", type=int, default=4, help="of each conversation")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2 or options.turns < 2 or options.seconds <= 0:
        parser.error("it needs two cores, two turns and some seconds")

    serve = ("serve", options.model, "--threads", 1, "--memory", "2GB", "--no-disk-cache")
    with ExitStack() as stack:
        replicas = [
            stack.enter_context(stoker(*serve, before=("taskset", "-c", core)))
            for core in cores[:2]
        ]
        with gateway(replicas[:1]) as url:
            one = measure(url, throughput, USERS_FOR_EACH_REPLICA, options.seconds)
        with gateway(replicas) as url:
            two = measure(url, throughput, 2 * USERS_FOR_EACH_REPLICA, options.seconds)
        with gateway(replicas) as url:
            hits = measure(url, prefix_hits, options.turns)
    if not one:
        sys.exit("No token came in that time. Give more --seconds.")
    print(f"One replica:   {one:.1f} tokens/s")
    print(f"Two replicas:  {two:.1f} tokens/s, {two / one:.2f} times as many")
    print(f"Later turns that hit their prefix: {sum(hits)} of {len(hits)}, {fmean(hits):.0%}")


if __name__ == "__main__":
    main()
