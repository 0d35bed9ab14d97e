"""Whatever else goes on, each job's output is what it would be alone, with no cache."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.core.engine import EngineRequest
from stoker.core.sampling import Sampling
from stoker.engine.continuation import Continuation
from stoker.engine.disk_cache import DiskCache
from tests.engine.fakes import (
    END,
    Letters,
    Recurrent,
    Rewindable,
    Rig,
    Stutter,
    logits_after,
    noise,
)

LONGEST = 360


@st.composite
def requests(draw):
    """Prompts branch off two stems, some long enough to be saved."""
    stem = noise(300, seed=draw(st.integers(0, 1)))[
        : draw(st.sampled_from([0, 5, 40, 41, 256, 300]))
    ]
    prompt = stem + tuple(draw(st.lists(st.integers(0, 6), min_size=not stem, max_size=20)))
    logprobs = draw(st.sampled_from([None, None, None, 2]))
    job = {
        "prompt": prompt,
        "max_tokens": draw(st.integers(0, 40)),
        "sampling": Sampling(
            temperature=draw(st.sampled_from([0, 0.7])),
            frequency_penalty=draw(st.sampled_from([0, 0.1])),
            seed=draw(st.integers(0, 3)),
        ),
        "end_tokens": frozenset({END}),
        "stop": draw(st.sampled_from([(), ("eab", "gg")])),
        "logprobs": logprobs,
        "score_prompt": logprobs is not None and len(prompt) < 100 and draw(st.booleans()),
        "checkpoints": tuple(sorted({len(stem), len(prompt) - 1} & set(range(1, len(prompt))))),
        "cache_salt": draw(st.sampled_from(["", "", "other"])),
        "owner": draw(st.sampled_from(["a", "a", "b"])),
    }
    return "submit", job, draw(st.booleans())


actions = st.lists(
    st.one_of(
        requests(),
        requests(),
        st.tuples(st.just("step"), st.integers(1, 30)),
        st.tuples(st.just("cancel"), st.integers(0, 9)),
        st.tuples(st.just("restart"), st.sampled_from(["intact", "intact", "damaged"])),
    ),
    min_size=4,
    max_size=14,
)
limits = st.fixed_dictionaries(
    {
        "capacity": st.sampled_from([LONGEST, LONGEST + 50, 2 * LONGEST, 4096]),
        "max_handles": st.sampled_from([2, 5, 64]),
        "batch_tokens": st.sampled_from([7, 32, 100]),
    }
)


def alone(job, constrained):
    """The textbook loop: no engine, no state, one row at a time from the whole history."""
    reply = Continuation(job, Letters(), Stutter() if constrained else None)
    for end in range(1, len(job.prompt) if job.score_prompt else 0):
        reply.score_prompt(logits_after(job.prompt[:end]))
    while not reply.reason:
        reply.extend(logits_after(reply.tokens.tolist()))
    return reply


class Scenario:
    def __init__(self, kind, limits, folder):
        self.make_backend = lambda: kind(**limits)
        self.folder = folder
        self.jobs = []
        self.start()

    def start(self):
        backend = self.make_backend()
        self.rig = Rig(backend, DiskCache(backend, self.folder, 10**6))
        self.cancelled = set()
        self.jobs.clear()

    def submit(self, fields, constrained):
        self.jobs.append((EngineRequest(len(self.jobs), **fields), constrained))
        self.rig.engine.submit(self.jobs[-1][0], Stutter() if constrained else None)

    def step(self, count):
        for _ in range(count):
            self.rig.step()

    def cancel(self, job):
        if job < len(self.jobs) and not self.rig.results[job].outcome:
            self.cancelled.add(job)
            self.rig.engine.cancel(job)

    def restart(self, state):
        self.finish()
        for path in sorted(self.folder.rglob("*.state"))[::2] if state == "damaged" else ():
            path.write_bytes(path.read_bytes()[:-1] + b"?")
        self.start()

    def finish(self):
        self.rig.run()
        self.rig.engine.close()
        for job, constrained in self.jobs:
            self.check(job, alone(job, constrained))
        backend, cache = self.rig.backend, self.rig.engine._residents.cache
        assert len(backend.live) == len(cache)
        while cache.evict():
            pass
        assert not backend.live
        assert backend.free_tokens() == backend.limits.capacity

    def check(self, job, expected):
        result, pieces = self.rig.results[job.id], list(expected.take_pieces())
        if job.id in self.cancelled:
            assert result.outcome is None
            assert result.pieces == pieces[: len(result.pieces)]
            return
        assert result.pieces == pieces
        assert result.outcome.reason == expected.reason
        assert result.outcome.generated_tokens == expected.generated <= job.max_tokens
        assert result.outcome.cached_tokens < len(job.prompt)
        assert result.prompt_logprobs == (
            tuple(expected.prompt_logprobs) if job.score_prompt else ()
        )


@pytest.mark.parametrize("kind", [Rewindable, Recurrent])
@settings(max_examples=120)
@given(actions=actions, limits=limits)
def test_each_output_equals_that_of_the_request_alone(kind, actions, limits):
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(kind, limits, Path(folder))
        for name, *arguments in actions:
            getattr(scenario, name)(*arguments)
        scenario.finish()
