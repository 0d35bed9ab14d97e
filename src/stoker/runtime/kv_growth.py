"""Lends the memory that no model has claimed to KV caches, and takes it back."""

from collections.abc import Iterable

import psutil

from stoker.core.backend import BLOCK_TOKENS, Limits, floor_to_block
from stoker.runtime.worker import Worker

_LEFT_TO_OTHER_PROGRAMS = 0.2
"""Of the machine's memory. No cache grows into it, whatever the budget says."""
_SMALLEST_LOAN = 1024
"""In tokens, so that a cache is not resized each time a little memory comes free."""


def lend(worker: Worker, wanted: int, free_bytes: int) -> None:
    """Grows a worker's KV cache towards `wanted` tokens of growth."""
    limits = worker.limits
    assert isinstance(limits, Limits)
    machine = psutil.virtual_memory()
    available = machine.available - int(machine.total * _LEFT_TO_OTHER_PROGRAMS)
    # Capacity that is not in use may have no memory behind it yet.
    unused = limits.capacity + worker.kv_growth - worker.router.stats.kv_tokens_used
    affordable = min(free_bytes, available - unused * limits.token_bytes) // limits.token_bytes
    missing = wanted - worker.kv_growth
    if affordable >= min(missing, _SMALLEST_LOAN):
        worker.grow(min(missing, floor_to_block(affordable)))


async def reclaim(workers: Iterable[Worker], needed_bytes: int) -> None:
    """Shrinks caches, in this order, until they have given back so much or all."""
    for worker in workers:
        if needed_bytes > 0 and worker.kv_growth:
            assert isinstance(worker.limits, Limits)
            blocks = -(-needed_bytes // (BLOCK_TOKENS * worker.limits.token_bytes))
            tokens = min(blocks * BLOCK_TOKENS, worker.kv_growth)
            await worker.shrink(tokens)
            needed_bytes -= tokens * worker.limits.token_bytes


def reserved_bytes(worker: Worker) -> int:
    """Its claim, and what it has been lent."""
    limits = worker.limits
    return limits.memory + (
        worker.kv_growth * limits.token_bytes if isinstance(limits, Limits) else 0
    )
