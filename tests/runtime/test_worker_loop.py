"""The worker's loop in this process, over a fake back end and a scripted pipe."""

import threading
from types import SimpleNamespace
from unittest import mock

from stoker.core.engine import EngineRequest, GrammarSpec
from stoker.core.errors import InvalidRequestError
from stoker.core.models import EngineOptions
from stoker.runtime import worker_main
from stoker.runtime.messages import Load, Refused, Stop, Submit
from tests.engine.fakes import Letters, Paged


class ScriptedPipe:
    def __init__(self, script):
        self.reports, self.woken = [], threading.Semaphore(0)
        self.send, self.wake = self.reports.append, self.woken.release
        self._script = script(self)

    def commands(self, *, wait):
        self.is_waiting = wait
        return next(self._script)


def test_a_persons_grammar_waits_for_no_lines_grammar_and_holds_back_their_steps(monkeypatch):
    backend, gates = Paged(), {"line": threading.Event(), "person": threading.Event()}

    def refuse(_, grammar, fuel):
        gates[grammar].wait(60)
        raise InvalidRequestError("It is too hard.")

    def script(pipe):
        yield [
            Submit((EngineRequest(0, (1,), 100, low_priority=True),)),
            Submit(
                (EngineRequest(1, (1,), 1, grammar_spec=GrammarSpec("line"), low_priority=True),)
            ),
        ]
        assert (backend.steps, pipe.is_waiting) == (1, False)
        yield [Submit((EngineRequest(2, (1,), 1, grammar_spec=GrammarSpec("person")),))]
        gates["person"].set()
        while not any(isinstance(each, Refused) for each in pipe.reports):
            assert (backend.steps, pipe.is_waiting) == (1, True)
            assert pipe.woken.acquire(timeout=10)
            yield []
        assert backend.steps == 2
        yield [Stop()]

    backends = SimpleNamespace(target=backend, draft=None, memory=0)
    monkeypatch.setattr(worker_main, "load_tokenizer", lambda _: (Letters(), None))
    monkeypatch.setattr(worker_main, "load_with_draft", lambda *_: backends)
    monkeypatch.setattr(worker_main, "describe_backend", lambda *_: "fake")
    monkeypatch.setattr(worker_main.GrammarCompiler, "compile", refuse)
    # The worker quietens this logger for the rest of its process.
    monkeypatch.setattr(worker_main, "logging", mock.Mock())
    load = Load(None, None, EngineOptions(disk_cache_bytes=0))
    try:
        worker_main._Generator(ScriptedPipe(script), load).run()
    finally:
        for gate in gates.values():
            gate.set()
