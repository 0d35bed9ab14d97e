"""The worker process: it loads one model and runs the engine loop until told to stop."""

import logging
import os
from dataclasses import replace
from itertools import chain

from stoker.backends import describe_backend, load_encoder, load_speech_model
from stoker.backends.adapters import AdapterHost, runs_elsewhere
from stoker.backends.draft import load_with_draft, require_same_tokens
from stoker.core.engine import EngineRequest
from stoker.core.errors import ModelError, StokerError
from stoker.core.models import PREFIXES_FOLDER, ModelSource
from stoker.engine.batcher import Batcher
from stoker.engine.disk_cache import DiskCache
from stoker.engine.engine import Engine
from stoker.engine.grammar import GrammarCompiler
from stoker.engine.grammar_queue import GrammarQueue
from stoker.engine.speech.transcriber import Transcriber
from stoker.runtime.child import Pipe
from stoker.runtime.messages import (
    AdapterLoaded,
    Cancel,
    Command,
    Encode,
    Encoded,
    GaveUp,
    Load,
    LoadAdapter,
    Ready,
    Refused,
    Resize,
    Resized,
    Stepped,
    Stop,
    Submit,
    Transcribe,
    Transcribed,
    UnloadAdapter,
)
from stoker.tokenizer import load_tokenizer
from stoker.tokenizer.speech import load_speech_tokenizer

log = logging.getLogger("stoker.worker")


def main() -> None:
    pipe = Pipe()
    load = next(pipe.commands(wait=True))
    assert isinstance(load, Load)
    options = replace(
        load.options, claim_memory=pipe.claim_memory, report_progress=pipe.report_progress
    )
    load = replace(load, options=options)
    try:
        if load.source.task == "generation":
            _Generator(pipe, load).run()
        elif load.source.task == "transcription":
            _run_transcriber(pipe, load)
        else:
            _run_encoder(pipe, load)
    except Exception as error:
        pipe.send(GaveUp(_explained(error)))
    os._exit(0)  # Tearing down gigabytes in order would only take time.


def _explained(error: Exception) -> StokerError:
    if isinstance(error, StokerError):
        return error
    log.debug("The worker failed.", exc_info=error)
    reason = str(error).strip().rpartition("\n")[2]
    return ModelError(f"{type(error).__name__}: {reason} (--log-level debug shows more.)")


def _run_encoder(pipe: Pipe, load: Load) -> None:
    encoder = load_encoder(load.source, load.options)
    batcher = Batcher(encoder)
    pipe.send(Ready(encoder.limits, describe_backend(load.source, load.options)))
    while True:
        for command in pipe.commands(wait=batcher.idle):
            match command:
                case Encode(request_id, texts, low_priority):
                    batcher.submit(request_id, texts, low_priority=low_priority)
                case Cancel(ids):
                    for request_id in ids:
                        batcher.cancel(request_id)
                case Stop():
                    return
        pipe.send(Encoded(batcher.step(), batcher.stats))


def _run_transcriber(pipe: Pipe, load: Load) -> None:
    logging.getLogger("stoker.tokenizer").setLevel(logging.ERROR)  # The server has warned.
    vocabulary = load_speech_tokenizer(load.source.path)
    model = load_speech_model(load.source, load.options)
    transcriber = Transcriber(model, *vocabulary)
    pipe.send(Ready(model.limits, describe_backend(load.source, load.options)))
    while True:
        for command in pipe.commands(wait=transcriber.idle):
            match command:
                case Transcribe(request_id, window):
                    transcriber.submit(request_id, window)
                case Cancel(ids):
                    for request_id in ids:
                        transcriber.cancel(request_id)
                case Stop():
                    return
        if (results := transcriber.step()) or transcriber.idle:
            pipe.send(Transcribed(results))


class _Generator:
    def __init__(self, pipe: Pipe, load: Load) -> None:
        logging.getLogger("stoker.tokenizer").setLevel(logging.ERROR)  # The server has warned.
        tokenizer, _ = load_tokenizer(load.source)
        if load.draft:
            require_same_tokens(tokenizer, load_tokenizer(load.draft)[0], load.draft.id)
        backends = load_with_draft(load.source, load.draft, load.options)
        backend, disk = backends.target, None
        if load.engine.disk_cache_bytes and backend.fingerprint:
            disk = DiskCache(
                backend, load.options.cache_dir / PREFIXES_FOLDER, load.engine.disk_cache_bytes
            )
        self._pipe, self._load, self._backend = pipe, load, backend
        self._engine = Engine(
            backend, tokenizer, load.engine, disk=disk, draft_backend=backends.draft
        )
        compiler = GrammarCompiler(tokenizer, load.end_tokens)
        self._grammars = GrammarQueue(compiler, pipe.wake)
        self._low_priority_grammars = GrammarQueue(compiler, pipe.wake)
        """Apart, so that a job's grammars neither delay people's nor push them out."""
        limits = replace(backend.limits, memory=backends.memory)
        pipe.send(Ready(limits, describe_backend(load.source, load.options)))

    def run(self) -> None:
        self._step()  # It reports the size of the KV cache.
        while True:
            for command in self._pipe.commands(wait=self._engine.idle or self._expects_ordinary):
                if isinstance(command, Stop):
                    self._engine.close()
                    return
                self._obey(command)
            self._submit_compiled()
            if not self._expects_ordinary:
                self._step()

    @property
    def _expects_ordinary(self) -> bool:
        """A person's grammar is being compiled, and a low-priority step would be in the way."""
        return self._grammars.busy and self._engine.has_only_low_priority

    def _obey(self, command: Command) -> None:
        match command:
            case Submit(requests):
                for request in requests:
                    self._submit(request)
            case Cancel(ids):
                for request_id in ids:
                    self._cancel(request_id)
            case Resize(growth):
                self._engine.resize(growth)
                self._pipe.send(Resized(growth))
            case LoadAdapter(source):
                self._pipe.send(AdapterLoaded(self._load_adapter(source)))
            case UnloadAdapter(key):
                self._adapter_host().unload_adapter(key)

    def _load_adapter(self, source: ModelSource) -> str | StokerError:
        """Whatever is wrong with it, the base and its other adapters go on."""
        try:
            return self._adapter_host().load_adapter(source.path)
        except Exception as error:
            failure = _explained(error)
        return ModelError(f"Cannot load {source.id}. {failure}")

    def _adapter_host(self) -> AdapterHost:
        if not isinstance(self._backend, AdapterHost):
            base = self._load.source
            raise runs_elsewhere(base, describe_backend(base, self._load.options))
        return self._backend

    def _step(self) -> None:
        engine = self._engine
        result = engine.step()
        self._pipe.send(
            Stepped(result.outputs, engine.stats, result.admitted, engine.growth_wanted)
        )

    def _submit(self, request: EngineRequest) -> None:
        if request.grammar_spec is None:
            self._engine.submit(request)
        elif request.low_priority:
            self._low_priority_grammars.submit(request)
        else:
            self._grammars.submit(request)

    def _submit_compiled(self) -> None:
        for request, result in chain(
            self._grammars.finished(), self._low_priority_grammars.finished()
        ):
            if isinstance(result, StokerError):
                self._pipe.send(Refused(request.id, result))
            else:
                self._engine.submit(request, result)

    def _cancel(self, request_id: int) -> None:
        self._engine.cancel(request_id)
        self._grammars.cancel(request_id)
        self._low_priority_grammars.cancel(request_id)


if __name__ == "__main__":
    main()
