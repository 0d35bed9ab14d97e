"""The real engine on the real pools of pages, under random arrivals, cancels and restarts."""

import random

import pytest

from stoker.backends.native import load_safetensors
from stoker.core.engine import EngineRequest
from stoker.core.sampling import Sampling
from stoker.engine.disk_cache import DiskCache
from tests.engine.fakes import VOCABULARY, Clock, Rig, noise
from tests.support.architectures import CASES
from tests.support.contract import load_options
from tests.support.models import write_tiny_model

CONTEXT = 512


def load(folder, **options):
    """Work takes simulated time, so that every run makes the same steps."""
    options = load_options(folder / "cache", threads=1, context=CONTEXT, **options)
    backend = load_safetensors(folder, options)
    backend.clock, forward, restore = Clock(), backend.forward, backend.restore

    def timed_forward(chunks):
        backend.clock.now += 0.02 + 0.002 * sum(len(chunk.tokens) for chunk in chunks)
        logits = forward(chunks)
        assert backend.free_tokens() >= 0
        return logits

    def timed_restore(*arguments):
        backend.clock.now += 0.1
        return restore(*arguments)

    backend.forward, backend.restore = timed_forward, timed_restore
    return backend


def any_request(number, pick):
    stem = noise(400, seed=pick(range(2)))[: pick([1, 64, 256, 300, 320, 400])]
    prompt = stem + noise(pick(range(1, 20)), seed=pick(range(2, 5)))
    sampling = Sampling(temperature=pick([0, 0.9]), seed=pick(range(3)))
    checkpoints = pick([(), (len(stem), len(prompt) - 1)])
    return EngineRequest(number, prompt, pick([1, 5, 80]), sampling, checkpoints=checkpoints)


def live(rig, pick):
    """Returns the requests that were not cancelled."""
    requests = {}
    for number in range(30):
        action = pick(["submit", "submit", "step", "step", "resize", "cancel"])
        if action == "submit":
            requests[number] = any_request(number, pick)
            rig.engine.submit(requests[number])
        elif action == "step":
            for _ in range(pick([1, 2, 5, 40])):
                rig.step()
        elif action == "resize":
            rig.engine.resize(pick([0, 64, 1024]))
        elif requests:
            rig.engine.cancel(requests.pop(pick(list(requests))).id)
    rig.until(lambda: rig.engine.idle)
    return list(requests.values())


@pytest.mark.parametrize("case", ["mistral", "gemma4-moe", "qwen3.5-moe"])
def test_every_output_is_that_of_its_request_alone(tmp_path, case):
    write_tiny_model(tmp_path, CASES[case][0], **CASES[case][1], vocab_size=VOCABULARY)
    pick, reference, reused = random.Random(0).choice, load(tmp_path), 0
    for batch_tokens in (32, 100, 256, 32):
        backend = load(tmp_path, batch_tokens=batch_tokens, max_first_kv_bytes=1)
        rig = Rig(backend, DiskCache(backend, tmp_path / "prefixes", 10**8))
        for request in live(rig, pick):
            alone = Rig(reference, drafting=False)
            assert rig.results[request.id].pieces == alone.run(request)[0].pieces
            alone.engine._kv._cache.evict_until(lambda: False)
            reused += rig.results[request.id].outcome.cached_tokens
        rig.engine.close()
        rig.engine._kv._cache.evict_until(lambda: False)
        assert not any(pool.used for pool in backend.pools)
    assert reused > 1000
