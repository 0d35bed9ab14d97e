"""How long an encoder's texts may be, how many go in a batch, and the memory for that."""

from stoker.core.errors import ModelError, OutOfMemoryError, gibibytes
from stoker.core.models import LoadOptions

USUAL_CONTEXT = 512
_TOKENS_PER_THREAD = 256
"""Beyond this a batch gets no faster, and a query would wait longer behind it."""


def encoder_context(options: LoadOptions, usual: int, positions: int | None) -> int:
    if options.context and positions and options.context > positions:
        raise ModelError(
            f"A context of {options.context} is beyond the {positions} positions that the "
            "model has. Lower it or leave it out."
        )
    return options.context or min(usual, positions or usual)


def encoder_batch_tokens(options: LoadOptions) -> int:
    return options.batch_tokens or _TOKENS_PER_THREAD * min(max(options.threads, 2), 16)


def claim_for_encoder(options: LoadOptions, memory: int, tokens: int) -> int:
    if memory > options.memory:
        raise OutOfMemoryError(
            f"It needs {gibibytes(memory)}, and {gibibytes(options.memory)} is available. Choose "
            f"a smaller model, a `context` below {tokens} in stoker.toml, or a higher --memory."
        )
    options.claim_memory(memory)
    return memory
