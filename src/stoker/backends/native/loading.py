"""From a folder of safetensors, or a GGUF file, to a running back end."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash
from numpy.typing import NDArray

from stoker.backends.native.arrays import padded
from stoker.backends.native.backend import NativeBackend
from stoker.backends.native.decoder import Decoder
from stoker.backends.native.float_weights import FloatConverter
from stoker.backends.native.gguf_weights import GgufConverter, is_quantised
from stoker.backends.native.kv_cache import KvCache, KvShape
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.ops import PAGE_TOKENS
from stoker.backends.native.weights import Converter, padded_head
from stoker.backends.sizing import DEFAULT_BATCH_TOKENS, size_cache, vocabulary_bytes
from stoker.backends.weight_cache import FORMAT_VERSION, cached_weights
from stoker.core.backend import Limits
from stoker.core.memory import lock_in_memory
from stoker.core.models import LoadOptions
from stoker.models.architectures import Architecture
from stoker.models.gguf_tensors import GgufTensors, load_gguf_decoder
from stoker.models.tensors import DecoderTensors, load_decoder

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
    converter = _converter(model, source, runner, options)
    quantised = options.precision != "full"
    shape = KvShape(len(model.layers), model.heads, model.kv_heads, padded_head(model), quantised)
    batch_tokens = options.batch_tokens or DEFAULT_BATCH_TOKENS
    activation_bytes = 4 * batch_tokens * (3 * model.mlp_width + 12 * model.width)
    step_bytes = activation_bytes + vocabulary_bytes(model.vocabulary, batch_tokens)
    size = size_cache(
        options,
        model_context=model.context,
        weight_bytes=converter.weight_bytes() + step_bytes,
        token_bytes=shape.token_bytes,
    )
    # The context changes nothing that is stored, unless through the rotary angles.
    described = repr((source.fingerprint, replace(model, context=0)))
    identity = xxhash.xxh3_128_hexdigest(described.encode())
    tensors = _tensors(origin, source.fingerprint, identity, converter, options)
    if options.mlock:
        lock_in_memory(tensors.values())
    capacity = padded(size.capacity, PAGE_TOKENS)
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


def _converter(
    model: Architecture, source: DecoderTensors, runner: KernelRunner, options: LoadOptions
) -> Converter:
    if isinstance(source, GgufTensors) and is_quantised(source):
        return GgufConverter(model, source, options)
    return FloatConverter(model, source, options, runner)


def _tensors(
    origin: Path, fingerprint: str, identity: str, converter: Converter, options: LoadOptions
) -> Mapping[str, NDArray[Any]]:
    if converter.kind:
        kind = f"{identity}.{converter.kind}"
        if file := cached_weights(
            options, origin, fingerprint, kind, converter.convert, resident=True
        ):
            return file.tensors
    return dict(converter.convert())
