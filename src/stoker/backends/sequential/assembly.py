"""From a probed model to a back end whose limits keep it within its memory."""

import logging

from stoker.backends.sequential.backend import SequentialBackend
from stoker.backends.sequential.probe import Probe
from stoker.backends.sequential.runner import Runner
from stoker.backends.sequential.state import FORMAT_VERSION
from stoker.backends.sizing import DEFAULT_BATCH_TOKENS, size_cache
from stoker.core.backend import Backend, Limits
from stoker.core.models import LoadOptions

log = logging.getLogger(__name__)

_MOST_SEQUENCES = 256
_MODEST_STATE_BYTES = 256 * 2**20


def assemble(
    runner: Runner,
    probe: Probe,
    options: LoadOptions,
    *,
    model_context: int,
    weight_bytes: int,
    identity: object | None,
) -> Backend:
    """`identity` is all that state depends on, or None if state is not to be saved.

    `sequences` bounds the part of state whose size is fixed, and `capacity` the part that grows.
    """
    state_bytes, token_bytes = probe.footprint(runner.step)
    state_bytes *= 2  # While a step runs, the old state and the new one both exist.
    sequences = _affordable_sequences(options.memory - weight_bytes, weight_bytes, state_bytes)
    batch_tokens = options.batch_tokens or DEFAULT_BATCH_TOKENS
    logit_bytes = 2 * batch_tokens * probe.vocabulary * 4
    size = size_cache(
        options,
        model_context=model_context,
        weight_bytes=weight_bytes + sequences * state_bytes + logit_bytes,
        token_bytes=max(token_bytes, 1),
    )
    limits = Limits(
        context=size.context,
        vocabulary=probe.vocabulary,
        capacity=size.capacity if token_bytes else sequences * size.context,
        max_handles=sequences,
        batch_tokens=batch_tokens,
        memory=size.memory,
        rewinds=runner.splicer is not None,
    )
    if identity is None:
        return SequentialBackend(runner, limits, None, None)
    archive = probe.archive(runner.step)
    if archive is None:
        log.info("This model's state cannot be saved, so its prefixes do not outlive a restart.")
    return SequentialBackend(
        runner, limits, archive, repr((FORMAT_VERSION, limits.rewinds, identity))
    )


def _affordable_sequences(spare_bytes: int, weight_bytes: int, state_bytes: int) -> int:
    """Leaves most of what is spare to the context, and to other models."""
    budget = min(spare_bytes // 4, max(weight_bytes // 2, _MODEST_STATE_BYTES))
    return max(2, min(budget // max(state_bytes, 1), _MOST_SEQUENCES))
