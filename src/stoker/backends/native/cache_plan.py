"""Which caches a model's layers need, and what each takes of the capacity."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from stoker.backends.native.arrays import zeros
from stoker.backends.native.kv_cache import Caches, KvCache, KvShape
from stoker.backends.native.layers.recurrent import recurrent_layers
from stoker.backends.native.ops import PAGE_TOKENS
from stoker.backends.native.projections import padded_head
from stoker.backends.page_pools import PagePool, StatePool, WindowPool, most_window_pages
from stoker.core.models import LoadOptions
from stoker.models.layers import Architecture

_LEAST_WINDOWS = 3


@dataclass(frozen=True, slots=True)
class _Group:
    """Layers of attention that are alike, and so share their pages."""

    shape: KvShape
    window: int | None
    layers: list[int]


class CachePlan:
    """Capacity is counted in tokens of the layers that keep every token, if there are any."""

    def __init__(self, model: Architecture, options: LoadOptions, step_rows: int) -> None:
        self._model = model
        self._batch_tokens = step_rows
        self._groups = _groups(model, options)
        self._state_floats = {at: each.state_floats for at, each in recurrent_layers(model).items()}
        growing = [each for each in self._groups if not each.window]
        self._counted = growing or self._groups
        self.token_bytes = sum(each.shape.token_bytes for each in self._counted)
        self.needs_checkpoints = bool(self._state_floats) or growing != self._groups
        windows = sum(
            self._most_pages(each) * self._page_cost(each) for each in self._groups if each.window
        )
        self.state_tokens = self._state_cost() + (windows if growing else 0)
        """What a sequence takes at the most, beside the tokens that it holds."""
        self.checkpoint_bytes = (self._state_cost() + windows) * self.token_bytes
        """At the most. One is copied whole, on its way to or from the disk."""

    @property
    def layout(self) -> str:
        """What the options decide of a saved segment's layout."""
        return "+".join(str(each.window or "all") for each in self._groups)

    def capacity(self, tokens: int) -> int:
        """What one sequence of this length fits in."""
        pages = -(-tokens // PAGE_TOKENS)
        return pages * sum(map(self._page_cost, self._counted)) + self.state_tokens

    def allocate(self, capacity: int, context: int) -> tuple[Caches, list[PagePool]]:
        """Each cache could hold all of the capacity, and one sequence more."""
        kv: list[KvCache] = []
        pools: list[PagePool] = []
        places: dict[int, tuple[KvCache, int]] = {}
        for group in self._groups:
            cost = self._page_cost(group)
            kv.append(
                cache := KvCache(group.shape, capacity // cost + self._most_pages(group), context)
            )
            places |= {index: (cache, place) for place, index in enumerate(group.layers)}
            if group.window:
                pools.append(
                    WindowPool([cache.pages], PAGE_TOKENS, cost, group.window, self._batch_tokens)
                )
            else:
                pools.append(PagePool([cache.pages], PAGE_TOKENS, cost))
        for index, attention in self._model.attentions.items():
            if attention.shares_kv_with is not None:
                places[index] = places[attention.shares_kv_with]
        *offsets, floats = accumulate(self._state_floats.values(), initial=0)
        states = zeros((capacity // self._state_cost() + 1 if floats else 0, floats))
        if floats:
            pools.append(StatePool(states.view(np.uint8), self._state_cost()))
        return Caches(
            kv, places, states, dict(zip(self._state_floats, offsets, strict=True))
        ), pools

    def _most_pages(self, group: _Group) -> int:
        return (
            most_window_pages(group.window, self._batch_tokens, PAGE_TOKENS) if group.window else 0
        )

    def _page_cost(self, group: _Group) -> int:
        return -(-PAGE_TOKENS * group.shape.token_bytes // self.token_bytes)

    def _state_cost(self) -> int:
        return -(-4 * sum(self._state_floats.values()) // self.token_bytes)


def _groups(model: Architecture, options: LoadOptions) -> list[_Group]:
    """A window slides only if it is short beside the context, since checkpoints each hold one."""
    longest = 0 if options.resumes_anywhere else options.context or model.context
    alike: dict[tuple[int, int, int, int | None], list[int]] = {}
    for index, each in model.attentions.items():
        window = each.window if each.window and _LEAST_WINDOWS * each.window <= longest else None
        if each.shares_kv_with is None:
            key = each.heads, each.kv_heads, padded_head(each.head_size), window
            alike.setdefault(key, []).append(index)
    quantised = options.precision != "full"
    return [
        _Group(KvShape(len(layers), heads, kv_heads, size, quantised), window, layers)
        for (heads, kv_heads, size, window), layers in alike.items()
    ]
