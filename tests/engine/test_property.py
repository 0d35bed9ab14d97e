"""Whatever else goes on, each request's output is what it would be alone, with no cache.

Nor does any wait while there is room for it, and little is computed twice. A low-priority
request gets nothing while an ordinary one is there, and is the first to give up its room.
"""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.core.engine import EngineRequest
from stoker.core.sampling import Sampling
from stoker.engine.disk_cache import DiskCache
from stoker.engine.output_state import OutputState
from stoker.engine.sequence import Status
from tests.engine.fakes import (
    END,
    KINDS,
    PAGE,
    Letters,
    Rig,
    Small,
    Stutter,
    embeddings_of,
    logits_after,
    noise,
    span,
)

LONGEST = 360
HISTORY_SAMPLERS = {
    "typical_p": 0.9,
    "repetition_penalty": 1.1,
    "repeat_last_n": 3,
    "dry_multiplier": 0.1,
    "dry_sequence_breakers": ("fa",),
}
PLACES = [(), (), ((2, 30),), ((0, 3), (3, 30), (38, 3)), ((10, 30), (50, 30), (200, 90))]
"""Of spans, which may touch, and lie across checkpoints and blocks."""
QUEUED = (Status.WAITING, Status.PREEMPTED)


@st.composite
def requests(draw):
    """Prompts branch off two stems, some long enough to be saved."""
    stem = noise(300, seed=draw(st.integers(0, 1)))[
        : draw(st.sampled_from([0, 5, 40, 41, 256, 300]))
    ]
    prompt = stem + tuple(draw(st.lists(st.integers(0, 6), min_size=not stem, max_size=20)))
    places = draw(st.sampled_from(PLACES))
    media = tuple(
        span(start, length, draw(st.sampled_from([b"a", b"b"])) + bytes([length]))
        for start, length in places
        if start + length < len(prompt)
    )
    logprobs = draw(st.sampled_from([None, None, None, 1, 2]))
    request = {
        "prompt": prompt,
        "max_tokens": draw(st.integers(0, 40)),
        "sampling": Sampling(
            temperature=draw(st.sampled_from([0, 0.7])),
            frequency_penalty=draw(st.sampled_from([0, 0.1])),
            seed=draw(st.integers(0, 3)),
            **draw(st.sampled_from([{}, {}, HISTORY_SAMPLERS])),
        ),
        "end_tokens": frozenset({END}),
        "stop": draw(st.sampled_from([(), ("eab", "gg")])),
        "logprobs": logprobs,
        "score_prompt": logprobs is not None and draw(st.booleans()),
        "checkpoints": tuple(sorted({len(stem), len(prompt) - 1} & set(range(1, len(prompt))))),
        "media": media,
        "cache_salt": draw(st.sampled_from(["", "", "other"])),
        "owner": draw(st.sampled_from(["a", "a", "b", "c"])),
        "low_priority": draw(st.sampled_from([False, False, True])),
    }
    return "submit", request, draw(st.booleans())


actions = st.lists(
    st.one_of(
        requests(),
        requests(),
        st.tuples(st.just("step"), st.integers(1, 30)),
        st.tuples(st.just("step"), st.integers(1, 2)),
        st.tuples(st.just("resize"), st.sampled_from([0, 0, 64, 512])),
        st.tuples(st.just("cancel"), st.integers(0, 9)),
        st.tuples(st.just("restart"), st.sampled_from(["intact", "intact", "damaged"])),
    ),
    min_size=4,
    max_size=18,
)
limits = st.fixed_dictionaries(
    {
        "capacity": st.sampled_from([LONGEST, LONGEST + 50, 2 * LONGEST, 4096]),
        "max_handles": st.sampled_from([2, 5, 64]),
        "batch_tokens": st.sampled_from([7, 32, 100]),
        "media_tokens": st.sampled_from([90, 1000]),
        "two_way_media": st.booleans(),
    }
)
draft_limits = st.fixed_dictionaries(
    {"capacity": st.sampled_from([64, LONGEST, 4096]), "max_handles": st.sampled_from([2, 64])}
)


def alone(request, constrained):
    """The textbook loop: no engine, no state, one row at a time from the whole history."""
    reply = OutputState(request, Letters(), Stutter() if constrained else None)
    prompt = list(request.prompt)
    for each in request.media:
        prompt[each.start : each.end] = map(int, embeddings_of(each))
    for end in range(1, len(request.prompt) if request.score_prompt else 0):
        reply.score_prompt(logits_after(prompt[:end]))
    while not reply.finish_reason:
        reply.extend(logits_after(prompt + reply.tokens[len(prompt) :].tolist()))
    return reply


class Scenario:
    def __init__(self, kind, limits, draft_limits, folder):
        self.make_backends = lambda: (kind(**limits), draft_limits and Small(**draft_limits))
        self.folder = folder
        self.start()

    def start(self):
        self.backend, self.draft = self.make_backends()
        self.rig = Rig(self.backend, DiskCache(self.backend, self.folder, 10**6), self.draft)
        self.engine = self.rig.engine
        self.cancelled = set()
        self.requests = []
        self.rejected = self.lost = 0

    def submit(self, fields, constrained):
        self.requests.append((EngineRequest(len(self.requests), **fields), constrained))
        self.rig.engine.submit(self.requests[-1][0], Stutter() if constrained else None)

    def step(self, count):
        for _ in range(count):
            self.checking_preemptions(self.checked_step)

    def resize(self, growth):
        self.checking_preemptions(lambda: self.engine.resize(growth))

    def checked_step(self):
        everyone = list(self.engine._sequences.values())
        sequences = [each for each in everyone if not each.low_priority] or everyone
        paused = {each: (each.computed, len(each.tokens)) for each in {*everyone} - {*sequences}}
        had_room = self.has_room_for_one_more(sequences)
        preemptions = self.engine.stats.preemptions
        queued = [each for each in sequences if each.status in QUEUED]
        before = self.progress()
        drafted = sum(each.stats.drafted_tokens for each in sequences)
        self.rig.step()
        assert not had_room or any(each.status not in QUEUED for each in queued)
        assert not sequences or before != self.progress()
        for each, (computed, length) in paused.items():
            is_out = each.status in QUEUED
            assert (each.computed, len(each.tokens)) == (0 if is_out else computed, length)
            assert is_out or preemptions == self.engine.stats.preemptions
        if (drafted := sum(each.stats.drafted_tokens for each in sequences) - drafted) > 0:
            # A hybrid also takes back the sampled and forced tokens before them in the chunk.
            self.rejected += drafted * (4 if self.backend.needs_checkpoints else 1)

    def progress(self):
        return self.backend.clock.now, self.preemptions(), len(self.backend.encoded)

    def preemptions(self):
        return self.engine.stats.preemptions + self.engine._scheduler.lanes.low_priority.preemptions

    def has_room_for_one_more(self, sequences):
        """Even the longest, and even if none shared a token."""
        queued = [len(each.tokens) for each in sequences if each.status in QUEUED]
        admitted = [len(each.tokens) for each in sequences if each.status not in QUEUED]
        needed = sum(length + 32 + 2 * PAGE for length in [*admitted, max(queued, default=0)])
        if any(each.low_priority for each in sequences):
            # Beside people's cached prefixes, and the checkpoint that it may start from.
            needed += self.backend.capacity // 2 * bool(self.engine._kv._cache)
            needed += LONGEST * self.backend.needs_checkpoints
        fits = needed <= self.backend.capacity or not admitted
        return queued and fits and len(admitted) < self.backend.limits.max_sequences

    def checking_preemptions(self, action):
        """A preempted sequence may have to compute again what it held, and no more."""
        before = self.preemptions()
        held = sorted(each.computed for each in self.engine._sequences.values())
        action()
        count = self.preemptions() - before
        self.lost += sum(held[::-1][:count])

    def cancel(self, request):
        if request < len(self.requests) and not self.rig.results[request].outcome:
            self.cancelled.add(request)
            self.rig.engine.cancel(request)

    def restart(self, state):
        self.finish()
        for path in sorted(self.folder.rglob("*.state"))[::2] if state == "damaged" else ():
            path.write_bytes(path.read_bytes()[:-1] + b"?")
        self.start()

    def finish(self):
        while self.engine._sequences:
            self.step(1)
        self.engine.close()
        for request, constrained in self.requests:
            self.check(request, alone(request, constrained))
        self.check_recomputation()
        self.check_memory(self.backend, self.engine._kv._tiers)
        if self.draft:
            self.check_memory(self.draft, self.engine._speculator._model._cache)

    def check_recomputation(self):
        """Only preemption and rejected drafts repeat work, and preemption does not thrash."""
        requests = [request for request, _ in self.requests]
        tokens = sum(len(request.prompt) + request.max_tokens for request in requests)
        assert self.backend.computed <= tokens + self.rejected + self.lost
        ordinary = sum(not request.low_priority for request in requests)
        assert self.engine.stats.preemptions <= 2 * ordinary
        # Each ordinary request may also displace each low-priority one.
        assert self.preemptions() <= 2 * len(requests) + ordinary * (len(requests) - ordinary)

    def check_memory(self, backend, cache):
        assert len(backend.live) == len(cache)
        cache.evict_until(lambda: False)
        assert not backend.live
        assert backend.free_tokens() == backend.capacity

    def check(self, request, expected):
        result, pieces = self.rig.results[request.id], list(expected.take_pieces())
        if request.id in self.cancelled:
            assert result.outcome is None
            assert result.pieces == pieces[: len(result.pieces)]
            return
        assert result.pieces == pieces
        assert result.outcome.reason == expected.finish_reason
        assert result.outcome.generated_tokens == expected.generated <= request.max_tokens
        assert result.outcome.cached_tokens < len(request.prompt)
        assert result.prompt_logprobs == (tuple(expected.prompt_logprobs.values))


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=150)
@given(actions=actions, limits=limits, draft_limits=st.none() | draft_limits)
def test_each_output_equals_that_of_the_request_alone(kind, actions, limits, draft_limits):
    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(kind, limits, draft_limits, Path(folder))
        for name, *arguments in actions:
            getattr(scenario, name)(*arguments)
        scenario.finish()
