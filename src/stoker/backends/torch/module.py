"""Calling a transformers model, whatever it names its cache and whichever inputs it takes."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from stoker.backends.sequential.runner import Feed, Step
from stoker.backends.sequential.state import State
from stoker.backends.torch.caches import (
    ScanningCache,
    has_attention,
    spoil_recurrent_states,
    stacked,
)
from stoker.core.backend import Logits

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")
_FREE_PADDING_TOKENS = 256


class Module:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._device = model.device
        self._accepted = set(inspect.signature(model.forward).parameters)
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._accepted), "cache")

    @torch.inference_mode()
    def read(self, tokens: list[int], rows: int) -> Logits:
        """With no cache, and nothing said that the model can work out: the plainest use of it."""
        output = self._call(input_ids=self._tensor([tokens]), use_cache=False, logits_to_keep=rows)
        return _array(output.logits[0, -rows:])

    @torch.inference_mode()
    def step(self, feed: Feed) -> tuple[Logits, State]:
        rows = max(feed.rows, 1)  # Zero would ask for all.
        output = self._advance([feed], feed.state, logits_to_keep=rows)
        return _array(output.logits[0, -rows:]), output[self._cache_name]

    def scanning_step(self, feed: Feed) -> tuple[Logits, State]:
        cache = feed.state if feed.past else ScanningCache(config=self._model.config)
        return self.step(Feed(cache, feed.past, feed.tokens, feed.rows))

    @torch.inference_mode()
    def batch_step(self, feeds: Sequence[Feed]) -> Logits:
        padded = has_attention(feeds[0].state)
        rows: dict[int, Logits] = {}
        for group in _similar_lengths(feeds) if padded else [list(range(len(feeds)))]:
            members = [feeds[index] for index in group]
            with stacked([feed.state for feed in members]) as cache:
                mask = self._padding_mask(members) if padded else None
                output = self._advance(members, cache, attention_mask=mask)
            rows.update(zip(group, _array(output.logits[:, -1]), strict=True))
        return np.stack([rows[index] for index in range(len(feeds))])

    @torch.inference_mode()
    def reads_recurrent_state(self, step: Step) -> bool:
        """Whether chunks start from it. At 16 bits, a probe can miss that they do not."""
        _, cache = step(Feed(None, 0, [0, 1], 0))
        if not spoil_recurrent_states(cache):
            return True
        return bool(np.isnan(step(Feed(cache, 2, [2, 3], 1))[0]).any())

    def _advance(self, feeds: Sequence[Feed], cache: State, **inputs: Any) -> Any:
        positions = [range(feed.past, feed.past + len(feed.tokens)) for feed in feeds]
        return self._call(
            input_ids=self._tensor([feed.tokens for feed in feeds]),
            position_ids=self._tensor(positions),
            use_cache=True,
            **{self._cache_name: cache, **inputs},
        )

    def _call(self, input_ids: torch.Tensor, **inputs: Any) -> Any:
        accepted = {name: value for name, value in inputs.items() if name in self._accepted}
        return self._model(input_ids=input_ids, **accepted)

    def _padding_mask(self, feeds: Sequence[Feed]) -> torch.Tensor:
        longest = max(feed.past for feed in feeds)
        padding = self._tensor([[longest - feed.past] for feed in feeds])
        return (torch.arange(longest + 1, device=self._device) >= padding).long()

    def _tensor(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        return torch.tensor(rows, dtype=torch.long, device=self._device)


def _similar_lengths(feeds: Sequence[Feed]) -> Iterator[list[int]]:
    """Groups of indices, so that one long sequence does not pad every short one."""
    group: list[int] = []
    for index in sorted(range(len(feeds)), key=lambda index: feeds[index].past):
        if group and feeds[index].past > 2 * feeds[group[0]].past + _FREE_PADDING_TOKENS:
            yield group
            group = []
        group.append(index)
    yield group


def _array(logits: torch.Tensor) -> Logits:
    return logits.float().cpu().numpy()
