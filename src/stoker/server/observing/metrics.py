"""Prometheus metrics. A label is a route, a model or a code of ours, and never a client's text."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import Scope

from stoker.core.events import Finished
from stoker.runtime.model import Model
from stoker.runtime.pool import Pool
from stoker.server.record import Record

_WAITS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
_PAUSES = (0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 10)
_PREFIX = re.compile(r"^(/api)?/v\d")

_GAUGES: dict[str, tuple[str, Callable[[Pool, Model], float]]] = {
    "requests_running": ("Requests being computed.", lambda _, model: model.running),
    "requests_waiting": (
        "Requests in the queue.",
        lambda pool, model: pool.admission.waiting(model),
    ),
    "kv_used_tokens": (
        "Tokens in the KV cache, the prefix cache included.",
        lambda _, model: model.stats.kv_tokens_used,
    ),
    "kv_capacity_tokens": (
        "The size of the KV cache.",
        lambda _, model: model.stats.kv_tokens_total,
    ),
    "model_ready": ("1 if the model is loaded and sound.", lambda _, model: model.state == "ready"),
}
_COUNTERS: dict[str, tuple[str, Callable[[Pool, Model], float]]] = {
    "model_loads": ("Times that the model was loaded.", lambda _, model: model.history.loads),
    "model_load_seconds": (
        "Time spent on those loads.",
        lambda _, model: model.history.load_seconds,
    ),
    "preemptions": (
        "Sequences sent back to the queue since the model was loaded.",
        lambda _, model: model.stats.preemptions,
    ),
    "worker_failures": (
        "Workers that crashed, were killed, stalled or could not be restarted.",
        lambda _, model: model.history.failures,
    ),
}


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._requests = self._counter("requests", "Requests answered.", "route", "status")
        self._errors = self._counter("errors", "Failures, in streams too.", "route", "code")
        self._prompt = self._counter("prompt_tokens", "Tokens of prompts.", "model")
        self._cached = self._counter("cached_tokens", "Those found in the prefix cache.", "model")
        self._generated = self._counter("generated_tokens", "Tokens of replies.", "model")
        self._drafted = self._counter("drafted_tokens", "Tokens guessed ahead.", "model")
        self._accepted = self._counter("accepted_tokens", "Guesses that were right.", "model")
        self._first = self._histogram("time_to_first_token", "From arrival to first text.", _WAITS)
        self._between = self._histogram("time_between_tokens", "Pauses in a reply.", _PAUSES)
        self._total = self._histogram("request_duration", "From arrival to the end.", _WAITS)
        self._lines = self._counter("job_lines", "Lines of jobs that were computed.", "model")
        self.lines_in_flight = Gauge(
            "stoker_job_lines_in_flight", "Lines of jobs under way.", registry=self.registry
        )

    def read_from(self, pool: Pool) -> None:
        self.registry.register(_Readings(pool))

    def note_pause(self, model: str, seconds: float) -> None:
        self._between.labels(model).observe(seconds)

    def count(self, scope: Scope, record: Record) -> None:
        route = route_of(scope)
        self._requests.labels(route, 499 if record.hung_up else record.status or 500).inc()
        if record.error:
            self._errors.labels(route, record.error.code).inc()
        if record.first_piece_at:
            self._first.labels(record.model).observe(record.first_piece_at - record.began)
        if record.finished and record.model:
            self._total.labels(record.model).observe(time.perf_counter() - record.began)
            self._count_tokens(record.model, record.finished)

    def count_line(self, model: str, finished: Finished) -> None:
        """A job's line counts among the tokens, but not among the requests and their waits."""
        self._lines.labels(model).inc()
        self._count_tokens(model, finished)

    def _count_tokens(self, model: str, finished: Finished) -> None:
        usage, timings = finished.usage, finished.timings
        self._prompt.labels(model).inc(usage.prompt_tokens)
        self._cached.labels(model).inc(usage.cached_tokens)
        self._generated.labels(model).inc(usage.completion_tokens)
        self._drafted.labels(model).inc(timings.drafted_tokens)
        self._accepted.labels(model).inc(timings.accepted_tokens)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"stoker_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(
            f"stoker_{name}_seconds", meaning, ["model"], registry=self.registry, buckets=buckets
        )


def route_of(scope: Scope) -> str:
    """The route's pattern, the same under each of its prefixes."""
    return _PREFIX.sub("", getattr(scope.get("route"), "path", "other"))


class _Readings(Collector):
    """What is read at the time of a scrape."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._cpu_seconds = 0.0

    def collect(self) -> Iterator[Metric]:
        for kind, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, (meaning, read) in table.items():
                family = kind(f"stoker_{name}", meaning, labels=["model"])
                for model in self._pool.registry.hosts:
                    family.add_metric([model.source.id], read(self._pool, model))
                yield family
        yield from self._processes()

    def _processes(self) -> Iterator[Metric]:
        server = psutil.Process()
        # The server's own times include those of its workers that have ended.
        seconds, memory = sum(server.cpu_times()[:4]), server.memory_info().rss
        for pid in self._pool.loader.pids:
            with suppress(psutil.Error):
                worker = psutil.Process(pid)
                seconds += sum(worker.cpu_times()[:4])
                memory += worker.memory_info().rss
        self._cpu_seconds = max(self._cpu_seconds, seconds)
        yield CounterMetricFamily("stoker_cpu_seconds", "Of server and workers.", self._cpu_seconds)
        yield GaugeMetricFamily("stoker_memory_bytes", "Resident, in server and workers.", memory)
