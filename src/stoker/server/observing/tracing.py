"""Whether the standard `OTEL_*` variables ask for traces. If not, nothing is imported for them."""

import importlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from starlette.types import Scope

from stoker.core.errors import SettingsError
from stoker.core.extras import install_command
from stoker.server.record import Record

log = logging.getLogger(__name__)

_TRANSPORTS = {"http/protobuf": "http", "grpc": "grpc"}


@contextmanager
def tracing() -> Iterator[list[Callable[[Scope, Record], None]]]:
    """Yields what is to be told of each finished request. Leaving sends the last spans."""
    if not (transport := _installed_transport()):
        yield []
        return
    from stoker.server.observing.spans import Spans

    exporter = importlib.import_module(
        f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter"
    )
    try:
        spans = Spans(exporter.OTLPSpanExporter())
    except (ValueError, RuntimeError) as error:
        raise SettingsError(f"An OTEL_* variable is wrong: {error}") from None
    try:
        yield [spans.write]
    finally:
        spans.close()


def _installed_transport() -> str | None:
    """A platform may set these variables for every program, so what is amiss is only a warning."""
    exporter = _variable("OTEL_TRACES_EXPORTER")
    named = exporter or _otlp("ENDPOINT")
    if not named or exporter == "none" or _variable("OTEL_SDK_DISABLED") == "true":
        return None
    transport = _TRANSPORTS.get(_otlp("PROTOCOL") or "http/protobuf")
    if not transport or "otlp" not in (exporter or "otlp"):
        log.warning("No traces are sent: Stoker exports only otlp, over http/protobuf or grpc.")
        return None
    try:
        importlib.import_module(f"opentelemetry.exporter.otlp.proto.{transport}")
    except ImportError:
        also = " opentelemetry-exporter-otlp-proto-grpc" if transport == "grpc" else ""
        log.warning("No traces are sent until you run: %s%s", install_command("otel"), also)
        return None
    return transport


def _otlp(name: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
