"""At the default precision, a seed gives the same tokens and logprobs, to the last digit."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.models import SMOL
from tests.support.server import Server

# Long enough to be saved to disk, and repetitive enough to be drafted from.
PROMPT = "".join(f"Wagon {number % 7} carries coal to the harbour.\n" for number in range(40))


def ask(server, prompt=PROMPT, **fields):
    return server.ask(
        "/v1/completions",
        prompt=prompt,
        seed=7,
        temperature=0.7,
        max_tokens=40,
        logprobs=3,
        **fields,
    )


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_whatever_the_batch_caches_drafts_threads_and_restarts(tmp_path):
    with Server(tmp_path, SMOL, "--threads", 1, "--no-drafting") as server:
        alone = ask(server)
    with Server(tmp_path, SMOL, "--threads", 3, "--step-seconds", 0.05) as server:
        from_disk, from_memory = ask(server), ask(server)
        with ThreadPoolExecutor(4) as clients:
            others = [clients.submit(ask, server, PROMPT[start:]) for start in (400, 800, 1200)]
            in_a_crowd = ask(server, cache_salt="cold")
        assert all(other.result()["choices"] != alone["choices"] for other in others)

    assert 0 == cached(alone) == cached(in_a_crowd) < cached(from_disk) < cached(from_memory)
    assert from_memory["timings"]["accepted_tokens"] > alone["timings"]["accepted_tokens"] == 0
    for reply in from_disk, from_memory, in_a_crowd:
        assert reply["choices"] == alone["choices"]
