"""How much KV cache a model gets, and so how long its context is."""

from dataclasses import dataclass

from stoker.core.errors import ModelError, OutOfMemoryError, gibibytes
from stoker.core.models import LoadOptions

DEFAULT_BATCH_TOKENS = 256
_SHARED_TOKENS = 16_384
"""Room for several conversations at once. Other models are unloaded for this much, and no more."""
_SHORTEST_USEFUL_CONTEXT = 512
_WORKER_BYTES = 300 * 2**20


@dataclass(frozen=True, slots=True)
class CacheSize:
    context: int
    capacity: int
    memory: int


def size_cache(
    options: LoadOptions, *, model_context: int, weight_bytes: int, token_bytes: int
) -> CacheSize:
    """The model's full context as far as memory allows. An explicit one is met or refused.

    It claims that memory, so call it before the weights are read, and again once more is known.
    """
    if options.context is not None and options.context > model_context:
        raise ModelError(
            f"--context {options.context} is beyond the {model_context} tokens that the model was "
            "trained for. Lower it or leave it out."
        )
    wanted = options.context or model_context
    needed = options.context or min(model_context, _SHORTEST_USEFUL_CONTEXT)
    fixed_bytes = weight_bytes + _WORKER_BYTES
    affordable = (options.memory - fixed_bytes) // token_bytes
    if affordable < needed:
        raise OutOfMemoryError(
            f"It needs {gibibytes(fixed_bytes + needed * token_bytes)} for its weights and "
            f"{needed} tokens of context, and {gibibytes(options.memory)} is available. Choose a "
            "smaller model, a lower --context or a higher --memory."
        )
    spare = options.memory if options.spare_memory is None else options.spare_memory
    generous = min(wanted, (spare - fixed_bytes) // token_bytes)
    capacity = min(max(generous, needed, _SHARED_TOKENS), affordable)
    size = CacheSize(min(wanted, capacity), capacity, fixed_bytes + capacity * token_bytes)
    options.claim_memory(size.memory)
    return size


def require_memory(options: LoadOptions, model_bytes: int) -> None:
    """Refuses a model of which only a lower bound is known yet. It claims nothing."""
    if (needed := model_bytes + _WORKER_BYTES) > options.memory:
        raise OutOfMemoryError(
            f"It needs at least {gibibytes(needed)} of memory, and {gibibytes(options.memory)} is "
            "available. Choose a smaller model or quantisation, or a higher --memory."
        )
