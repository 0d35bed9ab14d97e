"""Which models may be unloaded to make room for another, and in what order."""

import time
from collections.abc import Iterable

from stoker.runtime.model import Model

_RECENT_SECONDS = 300
"""A person who has used a model within this time is likely to be back."""


def evictable(loaded: Iterable[Model], *, low_priority: bool) -> list[Model]:
    """Adapters go first. Within each kind stale ones do, then those of jobs, then people's.

    A low-priority load takes only stale ones, or two models would evict each other in turn.
    """
    free = (each for each in loaded if not each.users and (_is_stale(each) or not low_priority))
    return sorted(
        free,
        key=lambda each: (each.host is each, _is_recent(each), not _is_stale(each), each.last_used),
    )


def _is_recent(model: Model) -> bool:
    return time.monotonic() - model.last_ordinary_use < _RECENT_SECONDS


def _is_stale(model: Model) -> bool:
    return not (model.low_priority_users or _is_recent(model))
