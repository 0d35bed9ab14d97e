"""Grammars are compiled once and off the loop, and following one costs others little."""

import itertools
import threading
from dataclasses import replace

import numpy as np
import pytest

from stoker.core.engine import EngineRequest, GrammarSpec
from stoker.core.errors import InvalidRequestError
from stoker.engine import guidance as guidance_module
from stoker.engine.continuation import Continuation
from stoker.engine.grammar_compiler import GrammarCompiler
from stoker.engine.guidance import FULL_FUEL, Guidance
from tests.chat.rig import Bytes

TOKENIZER = Bytes(["</s>", "<stop>"])
END, STOP = TOKENIZER.controls
QUICK = 'start: "a"'
_ids = itertools.count()


def slow(letter):
    """More forced text than any but the last lane has fuel for."""
    return f"start: /(({letter}{{100}}){{100}}){{100}}/"


def job(grammar, owner="", ends=()):
    ends = frozenset({END, *ends})
    return EngineRequest(
        next(_ids), (0,), 9, end_tokens=ends, grammar_spec=GrammarSpec(grammar), owner=owner
    )


class Bench(Guidance):
    """Counts compilations, and holds those at full fuel while its gate is closed."""

    def __init__(self):
        super().__init__(TOKENIZER, frozenset({END}))
        self.attempts = []
        self.gate, self.held, self._woken = (threading.Event() for _ in range(3))
        self.gate.set()
        self.compiler = GrammarCompiler(self, self._woken.set)
        self.results = {}

    def prepare(self, grammar, fuel=FULL_FUEL):
        self.attempts.append((grammar, fuel))
        if fuel == FULL_FUEL:
            self.held.set()
            self._woken.set()
            assert self.gate.wait(60)
            return super().prepare(QUICK)
        return super().prepare(grammar, fuel)

    def submit(self, *jobs):
        for each in jobs:
            self.compiler.submit(each)

    def run_until(self, condition):
        while True:
            self._woken.clear()
            self.results |= {each.id: result for each, result in self.compiler.finished()}
            if condition():
                return
            assert self._woken.wait(60)

    def finish(self, *jobs):
        self.run_until(lambda: all(each.id in self.results for each in jobs))

    def at_full_fuel(self):
        return [grammar for grammar, fuel in self.attempts if fuel == FULL_FUEL]


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    bench.gate.set()


def allowed(constraint):
    logits = np.zeros(TOKENIZER.size, np.float32)
    constraint.restrict(logits)
    return set(np.flatnonzero(logits == 0))


def test_jobs_that_share_a_grammar_share_one_compilation(bench):
    jobs, later = [job('start: "a" "b"') for _ in range(8)], job('start: "a" "b"')
    bench.submit(*jobs)
    bench.finish(*jobs)
    bench.submit(later)
    bench.finish(later)
    assert len(bench.attempts) == 1
    bench.results[jobs[0].id].advance(ord("a"))
    assert allowed(bench.results[jobs[0].id]) == {ord("b")}
    assert allowed(bench.results[later.id]) == {ord("a")}


def test_a_quick_grammar_passes_slow_ones_and_cancelled_ones_are_dropped(bench):
    bench.gate.clear()
    slow_jobs, quick = [job(slow(letter)) for letter in "abcde"], job(QUICK)
    bench.submit(*slow_jobs)
    bench.run_until(bench.held.is_set)
    bench.submit(quick)
    bench.finish(quick)
    for each in slow_jobs[:-1]:
        bench.compiler.cancel(each.id)
    bench.gate.set()
    bench.finish(slow_jobs[-1])
    assert bench.at_full_fuel() == [slow("a"), slow("e")]
    assert bench.results.keys() == {quick.id, slow_jobs[-1].id}


def test_owners_take_turns(bench):
    long = [QUICK + " " * (600_000 + at) for at in range(5)]
    jobs = [job(grammar, owner) for grammar, owner in zip(long, "AAAAB", strict=True)]
    bench.gate.clear()
    bench.submit(jobs[0])
    bench.run_until(bench.held.is_set)
    bench.submit(*jobs[1:])
    bench.gate.set()
    bench.finish(*jobs)
    assert [long.index(grammar) for grammar in bench.at_full_fuel()] == [0, 1, 4, 2, 3]


def test_a_grammar_that_failed_one_job_is_compiled_afresh_for_the_next(bench):
    grammar = "start: /x(.{1,100}){1,100}x|y.*/"
    first, second = job(grammar), job(grammar)
    bench.submit(first)
    bench.finish(first)
    with pytest.raises(InvalidRequestError, match="cannot be followed"):
        feed(bench.results[first.id], b"x" + b"a" * 500)
    bench.submit(second)
    bench.finish(second)
    feed(bench.results[second.id], b"yes")
    assert END in allowed(bench.results[second.id])


def feed(constraint, text):
    for byte in text:
        assert byte in allowed(constraint)
        constraint.advance(byte)


def test_jobs_that_take_too_much_of_the_loop_fail_together(monkeypatch):
    compiled = Guidance(TOKENIZER, frozenset({END})).prepare("start: /a*/")
    one, other = (compiled.follow(job("")) for _ in range(2))
    clock = itertools.count(step=0.01)
    monkeypatch.setattr(guidance_module.time, "thread_time", lambda: next(clock))
    feed(one, b"a" * 200)
    clock = itertools.count(step=0.1)
    with pytest.raises(InvalidRequestError, match="too long for each token"):
        feed(one, b"a" * 10)
    assert other.likely() == []
    with pytest.raises(InvalidRequestError, match="too long for each token"):
        allowed(other)


@pytest.mark.parametrize("stop", [STOP, ord("!")])
def test_a_stop_token_is_allowed_wherever_the_grammar_may_end(stop):
    asked = job("start: /a{2,5}/", ends=[stop])
    asked = replace(asked, sampling=replace(asked.sampling, temperature=0))
    compiled = Guidance(TOKENIZER, frozenset({END})).prepare(asked.grammar_spec.grammar)
    reply = Continuation(asked, TOKENIZER, compiled.follow(asked))
    while not reply.reason:
        logits = np.zeros(TOKENIZER.size, np.float32)
        logits[stop] = 9
        reply.extend(logits)
    assert (reply.reason, list(reply.tokens[1:])) == ("stop", [*b"aa", stop])
