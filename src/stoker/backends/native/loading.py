"""From a folder of safetensors, or a GGUF file, to a running back end."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import xxhash
from numpy.typing import NDArray

from stoker.backends.native.backend import NativeBackend
from stoker.backends.native.cache_plan import CachePlan
from stoker.backends.native.decoder import Decoder
from stoker.backends.native.decoder_weights import convert_decoder
from stoker.backends.native.footprint import has_room_for, size_decoder, sparsity, step_rows
from stoker.backends.native.gguf_weights import mention_other_sizes, quantised_file
from stoker.backends.native.library import KernelRunner
from stoker.backends.native.vision.encoder import TileEncoder, media_tokens
from stoker.backends.native.vision.weights import TowerConverter
from stoker.backends.native.weights import Converter
from stoker.backends.sizing import DEFAULT_BATCH_TOKENS
from stoker.backends.weight_cache import FORMAT_VERSION, resident_weights
from stoker.core.backend import Limits
from stoker.core.models import LoadOptions
from stoker.models.gguf_tensors import load_gguf_decoder
from stoker.models.layers import Architecture
from stoker.models.tensors import DecoderTensors, load_decoder
from stoker.models.vision.tensors import StoredVision

log = logging.getLogger(__name__)

_STATE_VERSION = 1
"""Goes up whenever the kernels would put other bytes in the KV cache."""
_SEQUENCES = 4096


def load_safetensors(
    folder: Path, options: LoadOptions, stored: StoredVision | None = None
) -> NativeBackend:
    return _load(*load_decoder(folder, options.context), options, stored)


def load_gguf(
    path: Path, options: LoadOptions, stored: StoredVision | None = None
) -> NativeBackend:
    return _load(*load_gguf_decoder(path, options.context), options, stored)


def _load(
    model: Architecture, source: DecoderTensors, options: LoadOptions, stored: StoredVision | None
) -> NativeBackend:
    runner, vision = KernelRunner(options.threads), stored.vision if stored else None
    if vision and not has_room_for(vision, model, source, options):
        log.warning(
            "There is no room for the vision tower of %s beside its context, so it reads only "
            "text. Raise --memory, or set a lower --context.",
            source.origin,
        )
        stored = vision = None
    size, rows = size_decoder(model, source, options, vision), step_rows(options, vision)
    plan = CachePlan(model, options, rows)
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
        media_tokens=media_tokens(vision) if vision else 0,
        two_way_media=bool(vision and vision.two_way),
    )
    caches, pools = plan.allocate(limits.capacity + limits.max_growth, limits.context)
    decoder = Decoder(model, tensors, caches, rows, options.threads, vision)
    state = f"native {_STATE_VERSION} {FORMAT_VERSION} {options.precision} {plan.layout} {identity}"
    if not stored:
        return NativeBackend(decoder, pools, runner, limits, state)
    state += f" {_hash(stored.tensors.fingerprint, vision)}"
    tiles = _load_tower(stored, source, options, runner)
    return NativeBackend(decoder, pools, runner, limits, state, tiles)


def _load_tower(
    stored: StoredVision, decoder: DecoderTensors, options: LoadOptions, runner: KernelRunner
) -> TileEncoder:
    """Its weights are cached under the decoder's name, and go when that model does."""
    (vision, tensors), quantised = stored, options.precision != "full"
    kind = f"{_hash(tensors.fingerprint, vision.tower)}.tower" if quantised else None
    convert = TowerConverter(tensors, runner, quantised=quantised).convert
    weights = resident_weights(options, decoder.origin, decoder.fingerprint, kind, convert)
    return TileEncoder(vision, weights, runner, options)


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
    identity = _hash(source.fingerprint, replace(converter.model, context=0))
    kind = converter.kind and f"{identity}.{converter.kind}"
    return resident_weights(options, source.origin, source.fingerprint, kind, convert), identity


def _hash(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())
