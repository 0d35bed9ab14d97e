"""All that reaches into transformers' caches. Each use is tried out when a model loads."""

import copy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from transformers import cache_utils

from stoker.backends.sequential.state import State, is_tensor, leaves, map_leaves

_ATTENTION_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)
_RECURRENT_STATES = ("conv_states", "recurrent_states")


class ScanningCache(cache_utils.DynamicCache):  # type: ignore[misc]
    """Makes Mamba layers go on from their state when given several tokens.

    Their scan starts from zero. When asked for the state after each token, they step through the
    tokens instead, while the matmuls around them still take the whole chunk.
    """

    def get_recurrent_states_to_keep(self, layer_idx: int | None = None) -> int:
        return sys.maxsize


class AttentionSplicer:
    """For a cache of nothing but keys and values, shaped (batch, heads, tokens, channels)."""

    def cut(self, state: State, start: int, end: int) -> State:
        for layer in state.layers:
            if type(layer) is not cache_utils.DynamicLayer and not _is_empty(layer):
                raise TypeError(f"a {type(layer).__name__} does not keep every token")
        return map_leaves(
            state, lambda _, leaf: leaf[..., start:end, :] if is_tensor(leaf) else leaf
        )

    def join(self, first: State, second: State) -> State:
        later = leaves(second)
        return map_leaves(
            first,
            lambda path, leaf: torch.cat([leaf, later[path]], -2) if is_tensor(leaf) else leaf,
        )


def has_attention(cache: Any) -> bool:
    return any(type(layer) in _ATTENTION_LAYERS for layer in cache.layers)


def spoil_recurrent_states(cache: Any) -> bool:
    """Fills them with NaN. Returns whether there were any."""
    states = [
        leaf
        for path, leaf in leaves(cache).items()
        if "/recurrent_states/" in path and is_tensor(leaf)
    ]
    for state in states:
        state.fill_(torch.nan)
    return bool(states)


@contextmanager
def stacked(caches: Sequence[Any]) -> Iterator[Any]:
    """One cache with a row for each of `caches`, which take on the token that it is given."""
    columns = list(zip(*(cache.layers for cache in caches), strict=True))
    batch = copy.copy(caches[0])
    batch.layers = [_stack(layers) for layers in columns]
    yield batch
    for together, layers in zip(batch.layers, columns, strict=True):
        if type(together) is cache_utils.LinearAttentionLayer:
            _unstack_recurrent(together, layers)


class _StackedAttention(cache_utils.DynamicLayer):  # type: ignore[misc]
    """Pads on the left as attention asks, so only one layer's padded copy exists at a time."""

    def __init__(self, layers: Sequence[Any]) -> None:
        super().__init__()
        self._layers = layers
        self._longest = max(layers, key=lambda layer: layer.get_seq_length())
        self.is_initialized = True
        self.is_sliding = self._longest.is_sliding

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        pairs = [
            layer.update(keys[row : row + 1], values[row : row + 1], *args, **kwargs)
            for row, layer in enumerate(self._layers)
        ]
        return _padded([keys for keys, _ in pairs]), _padded([values for _, values in pairs])

    def get_seq_length(self) -> Any:
        return self._longest.get_seq_length()

    def get_mask_sizes(self, query_length: int) -> Any:
        return self._longest.get_mask_sizes(query_length)


def _is_empty(layer: Any) -> bool:
    """Layers with no state of their own, such as those that reuse another's."""
    return not any(is_tensor(leaf) for leaf in leaves(layer).values())


def _stack(layers: Sequence[Any]) -> Any:
    first = layers[0]
    if type(first) in _ATTENTION_LAYERS:
        return _StackedAttention(layers)
    if type(first) is cache_utils.LinearAttentionLayer:
        rows = [leaves(layer) for layer in layers]
        return map_leaves(first, lambda path, _: _stack_leaf([row[path] for row in rows]))
    if _is_empty(first):
        return first
    raise TypeError(f"a {type(first).__name__} cannot be stacked")


def _stack_leaf(rows: list[Any]) -> Any:
    if not is_tensor(rows[0]):
        return rows[0]
    return torch.cat(rows) if rows[0].ndim else torch.stack(rows).max()  # A count of tokens.


def _unstack_recurrent(together: Any, layers: Sequence[Any]) -> None:
    for row, layer in enumerate(layers):
        for name in _RECURRENT_STATES:
            for index, state in getattr(together, name).items():
                if state is not None:
                    getattr(layer, name)[index].copy_(state[row : row + 1])
        if hasattr(layer, "cumulative_length_linear"):
            layer.cumulative_length_linear += 1


def _padded(rows: list[torch.Tensor]) -> torch.Tensor:
    _, heads, _, channels = rows[0].shape
    longest = max(row.shape[2] for row in rows)
    batch = rows[0].new_empty(len(rows), heads, longest, channels)
    for index, row in enumerate(rows):
        padding = longest - row.shape[2]
        batch[index, :, :padding] = 0  # It is masked, but a NaN would get through.
        batch[index, :, padding:] = row[0]
    return batch
