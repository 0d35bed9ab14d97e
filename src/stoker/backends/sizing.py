"""How much KV cache a model gets, and so how long its context is."""

import sys
from dataclasses import dataclass

import psutil

from stoker.core.backend import BLOCK_TOKENS, floor_to_block
from stoker.core.errors import ModelError, OutOfMemoryError, gibibytes
from stoker.core.memory import address_space_is_free
from stoker.core.models import LoadOptions

DEFAULT_BATCH_TOKENS = 256
SHORTEST_USEFUL_CONTEXT = 512
_SHARED_TOKENS = 16_384
"""Enough for several conversations. Other models are unloaded for this much, and no more."""
WORKER_BYTES = 300 * 2**20
"""Python, the libraries, the engine, and a tokenizer of up to `_USUAL_VOCABULARY` tokens."""
_USUAL_VOCABULARY = 2**17
_TOKENIZER_BYTES_PER_TOKEN = 1280


@dataclass(frozen=True, slots=True)
class CacheSize:
    """Its fields are those of `Limits`."""

    context: int
    capacity: int
    memory: int
    max_growth: int
    token_bytes: int


def size_cache(
    options: LoadOptions,
    *,
    model_context: int,
    weight_bytes: int,
    token_bytes: int,
    state_bytes: int = 0,
) -> CacheSize:
    """The model's full context as far as memory allows. An explicit one is met or refused.

    `state_bytes` is the part of the KV cache that does not depend on how many tokens it holds.
    It claims the memory, so call it before the weights are read, and again once more is known.
    """
    if options.context is not None and options.context > model_context:
        raise ModelError(
            f"--context {options.context} is beyond the {model_context} tokens that the model was "
            "trained for. Lower it or leave it out."
        )
    wanted = options.context or model_context
    needed = options.context or min(model_context, SHORTEST_USEFUL_CONTEXT)
    fixed_bytes = weight_bytes + state_bytes + WORKER_BYTES
    if options.kv_cache_bytes is None:
        capacity = _first_capacity(options, wanted, needed, fixed_bytes, token_bytes)
    else:
        require_memory(options, weight_bytes)
        capacity = _fixed_capacity(options.kv_cache_bytes, needed, state_bytes, token_bytes)
    memory = fixed_bytes + capacity * token_bytes
    options.claim_memory(memory)
    max_growth = _growth_bytes(options, memory) // token_bytes if token_bytes else 0
    return CacheSize(
        min(wanted, capacity), capacity, memory, floor_to_block(max_growth), token_bytes
    )


def vocabulary_bytes(vocabulary: int, logit_rows: int) -> int:
    """So many rows of logits, and what a large tokenizer adds to a worker."""
    unusual = max(vocabulary - _USUAL_VOCABULARY, 0)
    return 4 * logit_rows * vocabulary + unusual * _TOKENIZER_BYTES_PER_TOKEN


def room_for_weights(options: LoadOptions) -> int:
    """At the most: a KV cache that is not fixed would get nothing."""
    return options.memory - WORKER_BYTES - (options.kv_cache_bytes or 0)


def require_memory(options: LoadOptions, model_bytes: int) -> None:
    """Refuses a model of which only a lower bound is known yet. It claims nothing."""
    if (lacking := model_bytes - room_for_weights(options)) > 0:
        needed = options.memory + lacking
        cure = (
            "a lower --kv-cache-size"
            if options.kv_cache_bytes
            else "a smaller model or quantisation"
        )
        raise OutOfMemoryError(
            f"It needs at least {gibibytes(needed)} of memory, and {gibibytes(options.memory)} is "
            f"available. Choose {cure}, or a higher --memory."
        )


def _first_capacity(
    options: LoadOptions, wanted: int, needed: int, fixed_bytes: int, token_bytes: int
) -> int:
    if (least := fixed_bytes + needed * token_bytes) > options.memory:
        raise OutOfMemoryError(
            f"It needs {gibibytes(least)} for its weights and {needed} tokens of context, and "
            f"{gibibytes(options.memory)} is available. Choose a smaller model, a lower --context "
            "or a higher --memory."
        )
    spare = options.memory if options.spare_memory is None else options.spare_memory
    generous = min(wanted, _tokens_in(spare - fixed_bytes, token_bytes))
    affordable = _tokens_in(options.memory - fixed_bytes, token_bytes)
    allowed = _tokens_in(options.max_first_kv_bytes or options.memory, token_bytes)
    return min(max(min(max(generous, _SHARED_TOKENS), allowed), needed), affordable)


def _fixed_capacity(cache_bytes: int, needed: int, state_bytes: int, token_bytes: int) -> int:
    if (least := state_bytes + (needed + -needed % BLOCK_TOKENS) * token_bytes) > cache_bytes:
        raise ModelError(
            f"--kv-cache-size is too small for {needed} tokens of context. Raise it to "
            f"{-(-least // 2**20)}MiB or more, or set a lower --context."
        )
    return floor_to_block(_tokens_in(cache_bytes - state_bytes, token_bytes))


def _growth_bytes(options: LoadOptions, claimed: int) -> int:
    """A GPU's memory is not the server's to grant."""
    if options.kv_cache_bytes is not None or not options.on_cpu or not address_space_is_free():
        return 0
    physical: int = psutil.virtual_memory().total
    return max(min(options.memory_budget or options.memory, physical) - claimed, 0)


def _tokens_in(size: int, token_bytes: int) -> int:
    return size // token_bytes if token_bytes else sys.maxsize
