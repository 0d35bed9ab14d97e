"""Grammars are compiled once and off the loop, and following one costs others little."""

import itertools
import threading
from dataclasses import replace

import numpy as np
import pytest

from stoker.core.engine import EngineRequest, GrammarSpec
from stoker.core.errors import InvalidRequestError
from stoker.engine import grammar as grammar_module
from stoker.engine.grammar import FULL_FUEL, GrammarCompiler
from stoker.engine.grammar_queue import GrammarQueue
from stoker.engine.output_state import OutputState
from tests.chat.rig import Bytes

TOKENIZER = Bytes(["</s>", "<stop>"])
END, STOP = TOKENIZER.controls
QUICK = 'start: "a"'
_ids = itertools.count()


def slow(letter):
    """More forced text than any but the last tier has fuel for."""
    return f"start: /(({letter}{{100}}){{100}}){{100}}/"


def request(grammar, owner="", ends=()):
    ends = frozenset({END, *ends})
    return EngineRequest(
        next(_ids), (0,), 9, end_tokens=ends, grammar_spec=GrammarSpec(grammar), owner=owner
    )


class Bench(GrammarCompiler):
    """Counts compilations, and holds those at full fuel while its gate is closed."""

    def __init__(self):
        super().__init__(TOKENIZER, frozenset({END}))
        self.attempts = []
        self.gate, self.held, self._woken = (threading.Event() for _ in range(3))
        self.gate.set()
        self.compiler = GrammarQueue(self, self._woken.set)
        self.results = {}

    def compile(self, grammar, fuel=FULL_FUEL):
        self.attempts.append((grammar, fuel))
        if fuel == FULL_FUEL:
            self.held.set()
            self._woken.set()
            assert self.gate.wait(60)
            return super().compile(QUICK)
        return super().compile(grammar, fuel)

    def submit(self, *requests):
        for each in requests:
            self.compiler.submit(each)

    def run_until(self, condition):
        while True:
            self._woken.clear()
            self.results |= {each.id: result for each, result in self.compiler.finished()}
            if condition():
                return
            assert self._woken.wait(60)

    def finish(self, *requests):
        self.run_until(lambda: all(each.id in self.results for each in requests))

    def at_full_fuel(self):
        return [grammar for grammar, fuel in self.attempts if fuel == FULL_FUEL]


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    bench.gate.set()


def allowed(constraint):
    logits = np.zeros(TOKENIZER.size, np.float32)
    constraint.apply_mask(logits)
    return set(np.flatnonzero(logits == 0))


def test_requests_that_share_a_grammar_share_one_compilation(bench):
    requests, later = [request('start: "a" "b"') for _ in range(8)], request('start: "a" "b"')
    bench.submit(*requests)
    bench.finish(*requests)
    bench.submit(later)
    bench.finish(later)
    assert len(bench.attempts) == 1
    bench.results[requests[0].id].advance(ord("a"))
    assert allowed(bench.results[requests[0].id]) == {ord("b")}
    assert allowed(bench.results[later.id]) == {ord("a")}


def test_a_quick_grammar_passes_slow_ones_and_cancelled_ones_are_dropped(bench):
    bench.gate.clear()
    slow_requests, quick = [request(slow(letter)) for letter in "abcde"], request(QUICK)
    bench.submit(*slow_requests)
    bench.run_until(bench.held.is_set)
    bench.submit(quick)
    bench.finish(quick)
    for each in slow_requests[:-1]:
        bench.compiler.cancel(each.id)
    bench.gate.set()
    bench.finish(slow_requests[-1])
    assert bench.at_full_fuel() == [slow("a"), slow("e")]
    assert bench.results.keys() == {quick.id, slow_requests[-1].id}


def test_owners_take_turns(bench):
    long = [QUICK + " " * (600_000 + at) for at in range(5)]
    requests = [request(grammar, owner) for grammar, owner in zip(long, "AAAAB", strict=True)]
    bench.gate.clear()
    bench.submit(requests[0])
    bench.run_until(bench.held.is_set)
    bench.submit(*requests[1:])
    bench.gate.set()
    bench.finish(*requests)
    assert [long.index(grammar) for grammar in bench.at_full_fuel()] == [0, 1, 4, 2, 3]


def test_a_grammar_that_failed_one_request_is_compiled_afresh_for_the_next(bench):
    grammar = "start: /x(.{1,100}){1,100}x|y.*/"
    first, second = request(grammar), request(grammar)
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


def test_requests_that_take_too_much_of_the_loop_fail_together(monkeypatch):
    compiled = GrammarCompiler(TOKENIZER, frozenset({END})).compile("start: /a*/")
    one, other = (compiled.new_constraint(request("")) for _ in range(2))
    clock = itertools.count(step=0.01)
    monkeypatch.setattr(grammar_module.time, "thread_time", lambda: next(clock))
    feed(one, b"a" * 200)
    clock = itertools.count(step=0.1)
    with pytest.raises(InvalidRequestError, match="too long for each token"):
        feed(one, b"a" * 10)
    assert other.draft_tokens() == []
    with pytest.raises(InvalidRequestError, match="too long for each token"):
        allowed(other)


@pytest.mark.parametrize("stop", [STOP, ord("!")])
def test_a_stop_token_is_allowed_wherever_the_grammar_may_end(stop):
    asked = request("start: /a{2,5}/", ends=[stop])
    asked = replace(asked, sampling=replace(asked.sampling, temperature=0))
    compiled = GrammarCompiler(TOKENIZER, frozenset({END})).compile(asked.grammar_spec.grammar)
    reply = OutputState(asked, TOKENIZER, compiled.new_constraint(asked))
    while not reply.finish_reason:
        logits = np.zeros(TOKENIZER.size, np.float32)
        logits[stop] = 9
        reply.extend(logits)
    assert (reply.finish_reason, list(reply.tokens[1:])) == ("stop", [*b"aa", stop])
