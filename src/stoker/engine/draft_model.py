"""A small model that proposes the next tokens of a large one.

It has a KV cache and a prefix cache of its own. It prefills a prompt only once the reply has begun,
a chunk at a time, so it never delays a first token. A sequence for which it has no room or context
simply gets no drafts from it.
"""

import bisect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stoker.core.backend import Backend, Chunk, Handle, Logits
from stoker.engine.prefix_cache import PrefixCache
from stoker.engine.sequence import Scheduled, Sequence
from stoker.engine.step_cost import StepCostModel
from stoker.engine.tokens import Tokens, shared_length

MODEL_PRIORS = (0.3, 0.45, 0.6, 0.75, 0.88, 0.96)
_LEVEL_EDGES = (0.2, 0.4, 0.6, 0.8, 0.95)
"""The probabilities of its own token at which its level of confidence rises."""
_LONGEST_LAG = 32
"""With more uncomputed tokens than this, a sequence is prefilled before it gets drafts."""


@dataclass(slots=True)
class _Context:
    handle: Handle
    tokens: Tokens
    """What the handle holds, which may end in rejected drafts."""
    missed_seconds: float = 0.0
    """What drafts would have saved while it was behind."""


class DraftModel:
    """Its back end can resume anywhere."""

    def __init__(
        self, backend: Backend, vocabulary: int, prefill_seconds: float, clock: Callable[[], float]
    ) -> None:
        """`vocabulary` is the target's. `prefill_seconds` is what it may add to one step."""
        self.cost = StepCostModel()
        self._backend = backend
        self._vocabulary = min(vocabulary, backend.limits.vocabulary)
        self._prefill_seconds = prefill_seconds
        self._clock = clock
        self._cache = PrefixCache(backend)
        self._contexts: dict[Sequence, _Context] = {}

    def catch_up(self, decodes: list[Scheduled], saving: float) -> list[Scheduled]:
        """Returns those that are ready for `predict`, which should save each `saving` seconds.

        Nobody knows how long a reply will be. So one that is behind is prefilled, a chunk in each
        step, only once it has missed as much saving as that will cost.
        """
        lags = {each: len(self._uncomputed(each)) for each in decodes if self._open(each.sequence)}
        ready, behind = [], []
        for decode, lag in lags.items():
            context = self._contexts[decode.sequence]
            if lag <= _LONGEST_LAG:
                context.missed_seconds = 0
                ready.append(decode)
            else:
                context.missed_seconds += saving
                if context.missed_seconds > self.cost.prefill_seconds(lag):
                    behind.append(decode)
        if behind:
            decode = min(behind, key=lags.__getitem__)
            count = max(self.cost.prefill_tokens(self._prefill_seconds), _LONGEST_LAG)
            count = min(count, self._backend.limits.batch_tokens, lags[decode] - 1)
            self._forward({decode: self._uncomputed(decode)[:count]}, logit_count=0)
        return ready

    def predict(self, decodes: list[Scheduled]) -> dict[Scheduled, tuple[int, int]]:
        """The likeliest token after each one's draft so far, and the level of confidence in it."""
        predictions = {}
        for decode, logits in self._forward(
            {each: self._uncomputed(each) for each in decodes}
        ).items():
            token = int(logits.argmax())
            probability = 1 / np.exp(logits - logits[token]).sum()
            predictions[decode] = token, bisect.bisect(_LEVEL_EDGES, probability)
        return predictions

    def release(self, sequence: Sequence) -> None:
        if context := self._contexts.pop(sequence, None):
            self._rewind(context, shared_length(context.tokens, sequence.tokens))
            if context.tokens:
                self._cache.insert(sequence.cache_key.prefix(len(context.tokens)), context.handle)
            else:
                self._backend.free(context.handle)

    def _open(self, sequence: Sequence) -> bool:
        if len(sequence.tokens) >= self._backend.limits.context:
            self.release(sequence)
            return False
        if sequence in self._contexts:
            return True
        is_full = len(self._cache) + len(self._contexts) >= self._backend.limits.max_handles
        if is_full and not self._cache.evict_entry():
            return False
        entry, shared = next(self._cache.matches(sequence.cache_key), (None, 0))
        handle = self._backend.fork(entry.handle, shared) if entry else self._backend.create()
        self._contexts[sequence] = _Context(handle, sequence.tokens[:shared])
        return True

    def _uncomputed(self, decode: Scheduled) -> Tokens:
        """It forgets rejected drafts first. The last token is always among them, for its logits."""
        context, tokens = self._contexts[decode.sequence], decode.sequence.tokens + decode.draft
        self._rewind(context, min(shared_length(context.tokens, tokens), len(tokens) - 1))
        return tokens[len(context.tokens) :]

    def _rewind(self, context: _Context, length: int) -> None:
        if length < len(context.tokens):
            del context.tokens[length:]
            if length:
                self._backend.truncate(context.handle, length)
            else:
                self._backend.free(context.handle)
                context.handle = self._backend.create()

    def _forward(
        self, uncomputed: dict[Scheduled, Tokens], logit_count: int = 1
    ) -> dict[Scheduled, Logits]:
        """Leaves out those that do not fit."""
        chunks: dict[Scheduled, Chunk] = {}
        for decode, tokens in uncomputed.items():
            context = self._contexts[decode.sequence]
            # The two vocabularies may differ in a few added tokens.
            known = [token if token < self._vocabulary else 0 for token in tokens]
            chunk = Chunk(context.handle, known, logit_count)
            within = len(context.tokens) + len(tokens) <= self._backend.limits.context
            if within and self._make_room([*chunks.values(), chunk]):
                chunks[decode] = chunk
                context.tokens += tokens
        if not chunks:
            return {}
        started, size = self._clock(), sum(len(each.tokens) for each in chunks.values())
        logits = self._backend.forward(list(chunks.values()))[:, : self._vocabulary]
        decoded = size if logit_count else 0
        self.cost.observe_forward(self._clock() - started, decoded, size - decoded)
        return dict(zip(chunks, logits, strict=False))

    def _make_room(self, chunks: list[Chunk]) -> bool:
        backend = self._backend
        if sum(len(each.tokens) for each in chunks) > backend.limits.batch_tokens:
            return False
        return self._cache.make_room([(each.handle, len(each.tokens)) for each in chunks])
