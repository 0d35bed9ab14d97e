"""From a folder of safetensors, or a GGUF file, to a running back end."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.backends.native.backend import NativeBackend
from stoker.backends.native.cache_plan import CachePlan
from stoker.backends.native.decoder import Decoder
from stoker.backends.native.decoder_weights import convert_decoder
from stoker.backends.native.footprint import size_decoder, sparsity
from stoker.backends.native.gguf_weights import mention_other_sizes, quantised_file
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.weights import Converter
from stoker.backends.sizing import DEFAULT_BATCH_TOKENS
from stoker.backends.weight_cache import FORMAT_VERSION, cached_weights
from stoker.core.backend import Limits
from stoker.core.memory import lock_in_memory
from stoker.core.models import LoadOptions
from stoker.models.gguf_tensors import load_gguf_decoder
from stoker.models.layers import Architecture
from stoker.models.tensors import DecoderTensors, load_decoder

log = logging.getLogger(__name__)

_STATE_VERSION = 1
"""Goes up whenever the kernels would put other bytes in the KV cache."""
_SEQUENCES = 4096


def load_safetensors(folder: Path, options: LoadOptions) -> NativeBackend:
    return _load(*load_decoder(folder, options.context), options)


def load_gguf(path: Path, options: LoadOptions) -> NativeBackend:
    return _load(*load_gguf_decoder(path, options.context), options)


def _load(model: Architecture, source: DecoderTensors, options: LoadOptions) -> NativeBackend:
    runner = KernelRunner(options.threads)
    size, plan = size_decoder(model, source, options), CachePlan(model, options)
    tensors, identity = load_weights(Converter(model, source, options, runner), options)
    limits = Limits(
        context=size.context,
        vocabulary=model.vocabulary,
        capacity=plan.capacity(size.capacity),
        max_handles=_SEQUENCES,
        batch_tokens=options.batch_tokens or DEFAULT_BATCH_TOKENS,
        memory=size.memory,
        max_growth=size.max_growth,
        token_bytes=size.token_bytes,
        needs_checkpoints=plan.needs_checkpoints,
        state_tokens=plan.state_tokens,
        sparsity=sparsity(model),
    )
    caches, pools = plan.allocate(limits.capacity + limits.max_growth, limits.context)
    decoder = Decoder(model, tensors, caches, limits.batch_tokens, options.threads)
    state = f"{_STATE_VERSION} {FORMAT_VERSION} {options.precision} {plan.layout}"
    return NativeBackend(decoder, pools, runner, limits, f"native {state} {identity}")


def load_weights(
    converter: Converter, options: LoadOptions
) -> tuple[Mapping[str, NDArray[Any]], str]:
    """From the cache if they are there. With them comes a hash of what they were made from."""
    source, convert = converter.source, partial(convert_decoder, converter)
    if file := quantised_file(source):
        mention_other_sizes(file)
        if options.precision == "int4":
            log.info(
                "%s is quantised already, so --precision int4 has no effect on it.", file.origin
            )
    # The context changes nothing that is stored, unless through the rotary angles.
    described = repr((source.fingerprint, replace(converter.model, context=0)))
    identity = xxhash.xxh3_128_hexdigest(described.encode())
    with np.errstate(all="ignore"):  # A weight that is not finite is reported if a reply meets it.
        kind = f"{identity}.{converter.kind}"
        cached = converter.kind and cached_weights(
            options, source.origin, source.fingerprint, kind, convert, resident=True
        )
        tensors = cached.tensors if cached else dict(convert())
    if options.mlock:
        lock_in_memory(tensors.values())
    return tensors, identity
