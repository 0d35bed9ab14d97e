"""From a folder of safetensors, or a GGUF file, to a running back end."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from stoker.backends.native.arrays import padded
from stoker.backends.native.backend import NativeBackend
from stoker.backends.native.decoder import Decoder
from stoker.backends.native.float_weights import FloatConverter
from stoker.backends.native.footprint import kv_shape, size_decoder
from stoker.backends.native.gguf_weights import GgufConverter, mention_other_sizes, quantised_file
from stoker.backends.native.kv_cache import KvCache
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.ops import PAGE_TOKENS
from stoker.backends.native.weights import Converter
from stoker.backends.sizing import DEFAULT_BATCH_TOKENS
from stoker.backends.weight_cache import FORMAT_VERSION, cached_weights
from stoker.core.backend import Limits
from stoker.core.memory import lock_in_memory
from stoker.core.models import LoadOptions
from stoker.models.architectures import Architecture
from stoker.models.gguf_tensors import load_gguf_decoder
from stoker.models.tensors import DecoderTensors, load_decoder

log = logging.getLogger(__name__)

_STATE_VERSION = 1
"""Goes up whenever the kernels would put other bytes in the KV cache."""
_SEQUENCES = 4096


def load_safetensors(folder: Path, options: LoadOptions) -> NativeBackend:
    return _load(folder, *load_decoder(folder, options.context), options)


def load_gguf(path: Path, options: LoadOptions) -> NativeBackend:
    model, source = load_gguf_decoder(path, options.context)
    return _load(source.file.parts[0], model, source, options)


def _load(
    origin: Path, model: Architecture, source: DecoderTensors, options: LoadOptions
) -> NativeBackend:
    """`origin` is the model's own path: what was cached from other weights there is dropped."""
    runner = KernelRunner(options.threads)
    size = size_decoder(model, source, options)
    converter: Converter
    if file := quantised_file(source):
        mention_other_sizes(file)
        if options.precision == "int4":
            log.info("%s is quantised already, so --precision int4 has no effect on it.", origin)
        converter = GgufConverter(model, file, options)
    else:
        converter = FloatConverter(model, source, options, runner)
    # The context changes nothing that is stored, unless through the rotary angles.
    described = repr((source.fingerprint, replace(model, context=0)))
    identity = xxhash.xxh3_128_hexdigest(described.encode())
    with np.errstate(all="ignore"):  # A weight that is not finite is reported if a reply meets it.
        tensors = _tensors(origin, source.fingerprint, identity, converter, options)
    if options.mlock:
        lock_in_memory(tensors.values())
    capacity = padded(size.capacity, PAGE_TOKENS)
    batch_tokens = options.batch_tokens or DEFAULT_BATCH_TOKENS
    shape = kv_shape(model, options.precision)
    cache = KvCache(shape, (capacity + size.max_growth) // PAGE_TOKENS, size.context)
    limits = Limits(
        context=size.context,
        vocabulary=model.vocabulary,
        capacity=capacity,
        max_handles=_SEQUENCES,
        batch_tokens=batch_tokens,
        memory=size.memory,
        max_growth=size.max_growth,
        token_bytes=size.token_bytes,
    )
    decoder = Decoder(model, tensors, cache, batch_tokens, options.threads)
    fingerprint = f"native {_STATE_VERSION} {FORMAT_VERSION} {options.precision} {identity}"
    return NativeBackend(decoder, cache, runner, limits, fingerprint)


def _tensors(
    origin: Path, fingerprint: str, identity: str, converter: Converter, options: LoadOptions
) -> Mapping[str, NDArray[Any]]:
    if not converter.kind:
        return dict(converter.convert())
    kind = f"{identity}.{converter.kind}"
    file = cached_weights(options, origin, fingerprint, kind, converter.convert, resident=True)
    return file.tensors if file else dict(converter.convert())
