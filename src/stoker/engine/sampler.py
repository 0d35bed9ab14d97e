"""From a row of logits to a token. No step sorts the whole vocabulary."""

from collections import Counter, deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stoker.core.backend import Logits
from stoker.core.sampling import Sampling
from stoker.core.tokenizer import Tokenizer
from stoker.engine.dry import Dry

_GREEDY_BELOW = 1e-5
_BLOCK = 512
_FLOAT_MAX = float(np.finfo(np.float32).max)
_NUCLEUS_FLOORS = (1e-2, 1e-4, 1e-6, 0.0)
_TYPICAL_RADII = (0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 16, np.inf)


class Sampler:
    """Draws one random number for each token, so batching and drafts cannot shift a seed."""

    def __init__(
        self, sampling: Sampling, choice: int, prompt: Sequence[int], tokenizer: Tokenizer
    ) -> None:
        self._sampling = sampling
        seed = None if sampling.seed is None else [sampling.seed % 2**64, choice]
        self._random = np.random.default_rng(seed)
        self._generated = _Recent((), sampling.repeat_last_n)
        self._seen = _Recent(
            prompt if sampling.repetition_penalty != 1 else (), sampling.repeat_last_n
        )
        is_dry = sampling.dry_multiplier and sampling.dry_penalty_last_n
        self._dry = Dry(sampling, prompt, tokenizer.token_bytes) if is_dry else None
        self._biased, self._biases = map(np.asarray, sampling.packed_bias)

    def record(self, token: int) -> None:
        self._generated.add(token)
        self._seen.add(token)
        if self._dry:
            self._dry.record(token)

    def sample(self, logits: Logits) -> int:
        """Overwrites `logits`."""
        self._penalise(logits)
        sampling = self._sampling
        if sampling.temperature < _GREEDY_BELOW:
            return int(logits.argmax())
        tokens = None
        if sampling.top_k is not None and sampling.top_k < len(logits):
            tokens = largest(logits, sampling.top_k)
            logits = logits[tokens]
        weights = _weights(logits, sampling.temperature)
        for survivors in (_likeliest, _most_typical):
            if (kept := survivors(weights, sampling)) is not None:
                tokens, weights = kept if tokens is None else tokens[kept], weights[kept]
        drawn = _draw(weights, self._random.random())
        return drawn if tokens is None else int(tokens[drawn])

    def _penalise(self, logits: Logits) -> None:
        sampling = self._sampling
        if sampling.repetition_penalty != 1:
            # CTRL's definition, as transformers has it: a ratio, over prompt and reply.
            seen = np.fromiter(self._seen.counts, np.intp)
            values, penalty = logits[seen].astype(np.float64), sampling.repetition_penalty
            values = np.where(values > 0, values / penalty, values * penalty)
            logits[seen] = np.where(np.isinf(values), values, values.clip(-_FLOAT_MAX, _FLOAT_MAX))
        if sampling.presence_penalty or sampling.frequency_penalty:
            # OpenAI's definition: a difference, over the reply alone.
            counts = np.fromiter(self._generated.counts.values(), np.float32)
            penalties = sampling.presence_penalty + sampling.frequency_penalty * counts
            logits[np.fromiter(self._generated.counts, np.intp)] -= penalties
        if self._dry:
            self._dry.penalise(logits)
        if len(self._biased):
            logits[self._biased] += self._biases


class _Recent:
    """Counts the last `window` tokens, or all if that is negative."""

    def __init__(self, tokens: Sequence[int], window: int) -> None:
        self._window = window
        self._tokens = deque(tokens[max(len(tokens) - window, 0) :] if window >= 0 else ())
        self.counts = Counter(self._tokens if window >= 0 else tokens)

    def add(self, token: int) -> None:
        self.counts[token] += 1
        if self._window < 0:
            return
        self._tokens.append(token)
        if len(self._tokens) > self._window:
            oldest = self._tokens.popleft()
            self.counts[oldest] -= 1
            if not self.counts[oldest]:
                del self.counts[oldest]


def largest(values: Logits, count: int) -> NDArray[np.intp]:
    """The indices of the `count` largest values, largest first."""
    if not count:
        return np.empty(0, np.intp)
    peaks = np.maximum.reduceat(values, np.arange(0, len(values), _BLOCK))
    # At least `count` values reach the count-th highest peak, and few exceed it.
    floor = np.sort(peaks)[-count] if count <= len(peaks) else np.partition(values, -count)[-count]
    above = np.flatnonzero(values > floor)
    above = above[np.argsort(-values[above], kind="stable")[:count]]
    # Ties need no sorting. Under a tight grammar nearly all values tie, at minus infinity.
    return np.concatenate([above, np.flatnonzero(values == floor)[: count - len(above)]])


def _weights(logits: Logits, temperature: float) -> Logits:
    """Probabilities up to a factor: the likeliest token weighs 1."""
    with np.errstate(over="ignore"):
        logits -= logits.max()
        if temperature != 1:
            logits /= np.float32(temperature)
    return np.exp(logits, out=logits)


def _likeliest(weights: Logits, sampling: Sampling) -> NDArray[np.intp] | None:
    """What top_p and then min_p leave, or None for everything."""
    if sampling.top_p == 1:
        return np.flatnonzero(weights >= sampling.min_p) if sampling.min_p else None
    needed = sampling.top_p * float(weights.sum())
    for floor in _NUCLEUS_FLOORS:
        candidates = np.flatnonzero(weights > floor)
        if weights[candidates].sum() >= needed:
            break
    candidates = candidates[np.argsort(-weights[candidates])]
    mass = np.cumsum(weights[candidates], dtype=np.float64)
    nucleus = candidates[: np.searchsorted(mass, needed) + 1]
    return nucleus[weights[nucleus] >= sampling.min_p]


def _most_typical(weights: Logits, sampling: Sampling) -> NDArray[np.intp] | None:
    """What typical_p leaves: the tokens whose surprise is nearest to the entropy."""
    if sampling.typical_p == 1:
        return None
    possible = np.flatnonzero(weights > 0)
    weights = weights[possible]
    logs, total = np.log(weights), float(weights.sum())
    distances = np.abs(logs - (weights * logs).sum() / total)
    needed = sampling.typical_p * total
    for radius in _TYPICAL_RADII:
        near = np.flatnonzero(distances <= radius)
        if len(near) and weights[near].sum() >= needed:
            break
    near = near[np.argsort(distances[near])]
    mass = np.cumsum(weights[near], dtype=np.float64)
    farthest = near[min(int(np.searchsorted(mass, needed)), len(near) - 1)]
    return possible[np.flatnonzero(distances <= distances[farthest])]


def _draw(weights: Logits, uniform: float) -> int:
    """Inverts the cumulative sum block by block, since a running sum cannot be vectorised."""
    block, remainder = _locate(
        np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), uniform
    )
    start = block * _BLOCK
    return start + _locate(weights[start : start + _BLOCK], remainder)[0]


def _locate(weights: Logits, fraction: float) -> tuple[int, float]:
    """The entry at this fraction of the total, and how far into that entry it lies."""
    ends = np.cumsum(weights, dtype=np.float64)
    point = min(fraction * ends[-1], np.nextafter(ends[-1], 0))
    index = int(np.searchsorted(ends, point, side="right"))
    return index, float((point - (ends[index - 1] if index else 0)) / weights[index])
