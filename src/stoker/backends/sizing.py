"""How much KV cache a model gets, and so how long its context is."""

from dataclasses import dataclass

from stoker.core.errors import ModelError
from stoker.core.models import LoadOptions

DEFAULT_BATCH_TOKENS = 256
_SHARED_TOKENS = 16_384
"""Room for several conversations at once, where a single context is shorter than this."""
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
    """The model's full context as far as memory allows. An explicit one is met or refused."""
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
        raise ModelError(
            f"The model needs {_gigabytes(fixed_bytes + needed * token_bytes)} for its weights and "
            f"{needed} tokens of context, and {_gigabytes(options.memory)} is available. Choose a "
            "smaller model, a lower --context or a higher --memory."
        )
    capacity = min(max(wanted, _SHARED_TOKENS), affordable)
    return CacheSize(min(wanted, capacity), capacity, fixed_bytes + capacity * token_bytes)


def _gigabytes(count: int) -> str:
    return f"{count / 2**30:.1f} GiB"
