"""A span for each request to a model, by OpenTelemetry's GenAI conventions.

Spans are written from the record once the request is over, so a token costs nothing.
"""

import json
import time
from collections.abc import Iterator

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from starlette.datastructures import Headers
from starlette.types import Scope

from stoker import __version__
from stoker.core.encoder import EmbeddingRequest, RerankRequest
from stoker.core.requests import ChatRequest, CompletionRequest, Json
from stoker.core.speech import TranscriptionRequest
from stoker.server.observing.content import content_of
from stoker.server.observing.metrics import route_of
from stoker.server.record import Record, Wanted

_OPERATIONS: dict[type, str] = {
    ChatRequest: "chat",
    CompletionRequest: "text_completion",
    EmbeddingRequest: "embeddings",
    RerankRequest: "rerank",
    TranscriptionRequest: "transcription",
}
_SAMPLING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed")
_LARGEST_NUMBER = 2**63 - 1


class Spans:
    def __init__(self, exporter: SpanExporter) -> None:
        ours = Resource.create({"service.name": "stoker", "service.version": __version__})
        resource = ours.merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("stoker", __version__)

    def close(self) -> None:
        self._provider.shutdown()

    def write(self, scope: Scope, record: Record) -> None:
        if record.wanted is None:
            return
        now, now_ns = time.perf_counter(), time.time_ns()

        def at(moment: float) -> int:
            return now_ns - int((now - moment) * 1e9)

        operation = _OPERATIONS[type(record.wanted)]
        span = self._tracer.start_span(
            f"{operation} {record.model or ''}".strip(),
            propagate.extract(Headers(scope=scope), Context()),
            trace.SpanKind.SERVER,
            _attributes(scope, record, record.wanted),
            start_time=at(record.began),
        )
        if record.error:
            span.set_status(trace.StatusCode.ERROR)
        inside = trace.set_span_in_context(span)
        for name, start, end in _phases(record, now):
            self._tracer.start_span(name, inside, start_time=at(start)).end(at(end))
        span.end(now_ns)


def _phases(record: Record, now: float) -> Iterator[tuple[str, float, float]]:
    """By the engine's own timings if it finished, and otherwise as the server saw them."""
    prompt, generation = record.admitted_at, record.first_piece_at
    if record.finished and record.finished_at:
        now, timings = record.finished_at, record.finished.timings
        replying = max(now - timings.generation_seconds, record.began)
        prompt = max(replying - timings.prompt_seconds, record.began)
        generation = replying if record.finished.usage.completion_tokens else None
    yield "queue", record.began, prompt or now
    if prompt:
        yield "prompt", prompt, generation or now
    if generation:
        yield "generation", generation, now


def _attributes(scope: Scope, record: Record, wanted: Wanted) -> Json:
    attributes: Json = {
        "gen_ai.operation.name": _OPERATIONS[type(wanted)],
        "gen_ai.provider.name": "stoker",
        "gen_ai.response.model": record.model,
        "gen_ai.response.finish_reasons": [why for _, why in sorted(record.reasons.items())]
        or None,
        "http.route": route_of(scope),
        "http.response.status_code": record.status,
        "error.type": record.error and record.error.code,
        "stoker.request.id": record.id,
        "stoker.hung_up": record.hung_up or None,
    }
    attributes |= {f"gen_ai.request.{name}": value for name, value in _settings(wanted).items()}
    if record.finished:
        usage = record.finished.usage
        attributes["gen_ai.usage.input_tokens"] = usage.prompt_tokens
        attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cached_tokens
        attributes["gen_ai.usage.output_tokens"] = usage.completion_tokens
    for side, messages in content_of(record).items():
        attributes[f"gen_ai.{side}.messages"] = json.dumps(messages, ensure_ascii=False)
    return {name: value for name, value in attributes.items() if value is not None}


def _settings(wanted: Wanted) -> Json:
    model = {"model": wanted.model and wanted.model[:200]}
    if not isinstance(wanted, ChatRequest | CompletionRequest):
        return model
    options = wanted.options
    numbers: Json = {name: options.sampling.get(name) for name in _SAMPLING}
    numbers |= {"max_tokens": options.max_tokens, "choice.count": options.n}
    # One number that OTLP cannot hold must not spoil a whole batch of spans.
    return model | {name: n for name, n in numbers.items() if abs(n or 0) <= _LARGEST_NUMBER}
