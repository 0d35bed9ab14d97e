"""From a probed model to a back end whose limits keep it within its memory."""

import logging

from stoker.backends.sequential.backend import SequentialBackend
from stoker.backends.sequential.probe import Probe
from stoker.backends.sequential.runner import ModelRunner
from stoker.backends.sequential.state import FORMAT_VERSION
from stoker.backends.sizing import DEFAULT_BATCH_TOKENS, size_cache, vocabulary_bytes
from stoker.core.backend import MAX_DRAFT_TOKENS, Backend, Limits
from stoker.core.models import LoadOptions

log = logging.getLogger(__name__)

_MOST_SEQUENCES = 256
_MODEST_STATE_BYTES = 256 * 2**20


def assemble(
    runner: ModelRunner,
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
    budget = _state_budget(options, weight_bytes, token_bytes)
    sequences = max(2, min(budget // max(state_bytes, 1), _MOST_SEQUENCES))
    # Drafts need state that can be cut, or is small enough to be copied in every step.
    drafts = runner.takes_chunks and (runner.splicer is not None or not token_bytes)
    batch_tokens = options.batch_tokens or DEFAULT_BATCH_TOKENS
    logit_bytes = vocabulary_bytes(probe.vocabulary, 2 * batch_tokens)
    size = size_cache(
        options,
        model_context=model_context,
        weight_bytes=weight_bytes + logit_bytes,
        token_bytes=token_bytes,
        state_bytes=sequences * state_bytes,
    )
    limits = Limits(
        context=size.context,
        vocabulary=probe.vocabulary,
        capacity=size.capacity if token_bytes else sequences * size.context,
        max_handles=sequences,
        batch_tokens=batch_tokens,
        memory=size.memory,
        max_growth=size.max_growth,
        token_bytes=size.token_bytes,
        max_draft_tokens=MAX_DRAFT_TOKENS if drafts else 0,
        needs_checkpoints=runner.splicer is None,
    )
    if identity is None:
        return SequentialBackend(runner, limits, None, None)
    archive = probe.archive(runner.step)
    if archive is None:
        log.info("This model's state cannot be saved, so it has no disk cache.")
    fingerprint = repr((FORMAT_VERSION, runner.splicer is not None, identity))
    return SequentialBackend(runner, limits, archive, fingerprint)


def _state_budget(options: LoadOptions, weight_bytes: int, token_bytes: int) -> int:
    """For state of a fixed size. It leaves most memory to the context, and to other models."""
    if options.kv_cache_bytes is not None:
        return options.kv_cache_bytes // (4 if token_bytes else 1)
    return min((options.memory - weight_bytes) // 4, max(weight_bytes // 2, _MODEST_STATE_BYTES))
