"""Loads a model together with its draft model, in one worker and under one claim of memory."""

from dataclasses import dataclass, replace

from stoker.backends import load_backend
from stoker.backends.sizing import WORKER_BYTES
from stoker.core.backend import Backend
from stoker.core.errors import ModelError
from stoker.core.models import LoadOptions, ModelSource
from stoker.core.tokenizer import Tokenizer

_MOST_DIFFERENT_TOKENS = 0.01
"""Models of one family often differ in a few added tokens. That costs speed at most."""
_KV_CACHE_PART = 16
"""The draft model's KV cache takes at most one part in so many of the memory."""


@dataclass(frozen=True, slots=True)
class Backends:
    target: Backend
    draft: Backend | None
    memory: int


def require_same_tokens(target: Tokenizer, draft: Tokenizer, name: str) -> None:
    size = max(target.size, draft.size)
    shared = range(min(target.size, draft.size))
    same = sum(target.token_bytes(token) == draft.token_bytes(token) for token in shared)
    if size - same > size * _MOST_DIFFERENT_TOKENS:
        raise ModelError(
            f"Its draft model, {name}, has another tokenizer: {size - same:,} of {size:,} tokens "
            "differ. Choose a smaller model of the same family."
        )


def load_with_draft(
    source: ModelSource, draft: ModelSource | None, options: LoadOptions
) -> Backends:
    """The draft model comes first, since the other may take all the memory that is left."""
    if draft is None:
        target = load_backend(source, options)
        return Backends(target, None, target.limits.memory)
    small = _load_draft(draft, options)
    taken = small.limits.memory - WORKER_BYTES
    rest = replace(
        options,
        memory=options.memory - taken,
        spare_memory=options.spare_memory and options.spare_memory - taken,
        claim_memory=lambda count: options.claim_memory(count + taken),
    )
    target = load_backend(source, rest)
    if not target.limits.max_draft_tokens:
        raise ModelError(
            "Its state cannot take back a rejected draft on this back end, so a draft model "
            "would never be used. Leave --draft out."
        )
    return Backends(target, small, target.limits.memory + taken)


def _load_draft(source: ModelSource, options: LoadOptions) -> Backend:
    """The target's context, back end and cache size are not meant for it."""
    own = replace(
        options,
        context=None,
        backend=None,
        kv_cache_bytes=None,
        spare_memory=0,
        resumes_anywhere=True,
        reads_images=False,
        max_first_kv_bytes=options.memory // _KV_CACHE_PART,
    )
    try:
        backend = load_backend(source, own)
    except ModelError as error:
        raise type(error)(f"Its draft model, {source.id}, does not load. {error}") from error
    if backend.limits.needs_checkpoints:
        raise ModelError(
            f"Its draft model, {source.id}, cannot take back a rejected draft on its back end. "
            "Choose one with full attention."
        )
    return backend
