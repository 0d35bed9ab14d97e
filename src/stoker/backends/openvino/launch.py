"""From a model's graph to a running back end: paged where that works, and plain elsewhere."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import openvino as ov

from stoker.backends.openvino.devices import CPU, reason_of
from stoker.backends.openvino.paged import OpenVinoPagedBackend, cache_bytes_per_token
from stoker.backends.openvino.plain import PlainBackend, state_bytes_per_token
from stoker.backends.openvino.properties import arithmetic, threading
from stoker.backends.sizing import DEFAULT_BATCH_TOKENS, CacheSize, vocabulary_bytes
from stoker.core.backend import Backend, Chunk
from stoker.core.errors import ModelError
from stoker.core.models import LoadOptions

log = logging.getLogger(__name__)

_PACKED_ONCE_FROM_WIDTH = 2048
_MANY_TOKENS = 16
_STATE_VERSION = 1
# Other devices default to float16, in which some models overflow.
_OFF_CPU: dict[str, str | int] = {"INFERENCE_PRECISION_HINT": "f32"}


@dataclass(frozen=True, slots=True)
class Blueprint:
    paged: Callable[[], ov.Model]
    """Like OpenVINO itself, it raises RuntimeError if attention cannot be paged."""
    plain: Callable[[], ov.Model]
    size: Callable[[int, int], CacheSize]
    """Takes the bytes of cache that a token needs, and those that a step needs."""
    width: int
    identity: object
    """Its `repr` differs whenever the weights or the graph do."""


def weight_copies(width: int) -> int:
    """OpenVINO keeps a narrow quantised matrix in two layouts, for different numbers of tokens."""
    return 1 if width >= _PACKED_ONCE_FROM_WIDTH else 2


def launch(blueprint: Blueprint, device: str, options: LoadOptions) -> Backend:
    if options.mlock:
        log.warning("mlock has no effect on OpenVINO, which allocates the weights' memory itself.")
    if device == CPU:
        try:
            return _warmed(_paged(blueprint, options))
        except RuntimeError as error:
            log.debug("Paged attention failed.", exc_info=True)
            reason = reason_of(error)
    else:
        # There, pages have other sizes and lie in memory that we cannot copy by address.
        reason = f"it is not implemented for {device}"
    log.warning(
        "Paged attention is not available (%s). Falling back to plain attention, which computes "
        "concurrent requests one after another and has no speculative decoding.",
        reason,
    )
    try:
        return _warmed(_plain(blueprint, device, options))
    except RuntimeError as error:
        raise ModelError(
            f"OpenVINO cannot run this model on {device}: {reason_of(error)}."
        ) from error


def _paged(blueprint: Blueprint, options: LoadOptions) -> Backend:
    compiled, fingerprint = _compile(blueprint, blueprint.paged(), CPU, options)
    batch_tokens = options.batch_tokens or DEFAULT_BATCH_TOKENS
    size = blueprint.size(cache_bytes_per_token(compiled), _step_bytes(compiled, batch_tokens))
    return OpenVinoPagedBackend(compiled, size, batch_tokens, f"paged {fingerprint}")


def _plain(blueprint: Blueprint, device: str, options: LoadOptions) -> Backend:
    graph = blueprint.plain()
    batch_tokens = options.batch_tokens or DEFAULT_BATCH_TOKENS
    size = blueprint.size(state_bytes_per_token(graph), _step_bytes(graph, batch_tokens))
    compiled, fingerprint = _compile(blueprint, graph, device, options)
    return PlainBackend(compiled, size, batch_tokens, f"plain {fingerprint}")


def _step_bytes(graph: ov.Model | ov.CompiledModel, batch_tokens: int) -> int:
    return vocabulary_bytes(graph.output(0).partial_shape[-1].get_length(), batch_tokens)


def _compile(
    blueprint: Blueprint, graph: ov.Model, device: str, options: LoadOptions
) -> tuple[ov.CompiledModel, str]:
    properties = arithmetic(options, width=blueprint.width) if device == CPU else _OFF_CPU
    threads = threading(options) if device == CPU else {}
    compiled = ov.Core().compile_model(graph, device, {**properties, **threads})
    fingerprint = (_STATE_VERSION, ov.get_version(), device, properties, blueprint.identity)
    return compiled, repr(fingerprint)


def _warmed(backend: Backend) -> Backend:
    """The first forwards repack the weights, and are where a missing kernel may first show."""
    for count in (1, min(_MANY_TOKENS, backend.limits.context, backend.limits.batch_tokens)):
        handle = backend.create()
        backend.forward([Chunk(handle, [0] * count, logit_count=count)])
        backend.free(handle)
    return backend
