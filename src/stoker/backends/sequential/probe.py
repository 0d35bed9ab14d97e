"""Finding out what a model's state allows, by trying it on a few tokens.

Models give wrong logits, and no error, when their state is used in a way that their authors never
did. So each way is compared with reading the same tokens at once, before it is relied on.
"""

import logging
import math
from collections.abc import Callable

import numpy as np

from stoker.backends.sequential.runner import BatchStep, Feed, Splicer, Step, last_rows
from stoker.backends.sequential.state import Archive, State, clone, size_in_bytes
from stoker.core.backend import Logits
from stoker.core.errors import ModelError

log = logging.getLogger(__name__)

PROBE_TOKENS = 12
_STEM = 7
_SHORT_STEM = 5
_NOISE_MARGIN = 4
_LEAST_TOLERANCE = 3e-5
_WITNESS_LOGITS = 64


class Probe:
    def __init__(self, reference: Step, tolerance: float) -> None:
        """`tolerance` is the most that rounding could move logits, as a share of their spread."""
        self.vocabulary: int = reference(Feed(None, 0, [0], 1))[0].shape[1]
        self._tokens = [(100 + 37 * index**2) % self.vocabulary for index in range(PROBE_TOKENS)]
        self._tolerance = tolerance
        self._expected = self._read(reference, None, 0, PROBE_TOKENS)[0]
        if np.isnan(self._expected).any():
            raise ModelError("The model's logits are NaN. Its weights may be damaged.")
        if not self._agrees(slice(_STEM), lambda: self._read(reference, None, 0, _STEM)[0]):
            raise ModelError(
                "The model's logits for a token change when more tokens follow it, so it cannot "
                "generate text. It must be a causal model, with dropout off."
            )

    def keeps_state(self, step: Step) -> bool:
        """Whether a copy of a state goes on token by token, whatever became of the original.

        If so, what that differs by is the noise, and later trials must come about as close.
        """

        def trial() -> Logits:
            original = self._state(step, _STEM)
            state, rows = clone(original), []
            step(Feed(original, _STEM, self._tokens[:1], 1))
            for index in range(_STEM, PROBE_TOKENS):
                logits, state = self._read(step, state, index, index + 1)
                rows.append(logits)
            return np.concatenate(rows)

        noise = self._error(slice(_STEM, None), trial)
        if not noise <= self._tolerance:
            return False
        self._tolerance = min(self._tolerance, max(_NOISE_MARGIN * noise, _LEAST_TOLERANCE))
        return True

    def takes_chunks(self, step: Step) -> bool:
        """Whether several tokens can be read on top of a state, and leave a sound one."""

        def trial() -> Logits:
            first, state = self._read(step, self._state(step, _STEM), _STEM, PROBE_TOKENS - 2)
            second, _ = self._read(step, state, PROBE_TOKENS - 2, PROBE_TOKENS)
            return np.concatenate([first, second])

        return self._agrees(slice(_STEM, None), trial)

    def batches(self, step: Step, batch_step: BatchStep) -> bool:
        def trial() -> Logits:
            states = {past: self._state(step, past) for past in (_SHORT_STEM, _STEM)}
            first, second = (
                batch_step([Feed(states[n], n + i, [self._tokens[n + i]], 1) for n in states])
                for i in range(2)
            )
            return np.stack([first[0], second[0], first[1], second[1]])

        return self._agrees(slice(_SHORT_STEM, _STEM + 2), trial)

    def splices(self, step: Step, splicer: Splicer) -> bool:
        def rejoined() -> State:
            state = self._state(step, PROBE_TOKENS)
            return splicer.join(splicer.cut(state, 0, 3), splicer.cut(state, 3, _STEM))

        return self._resumes(step, rejoined)

    def archive(self, step: Step) -> Archive | None:
        """None unless a state that was saved and read back goes on as the original would."""
        last = self._expected[-1]
        archive = Archive(
            self._state(step, PROBE_TOKENS), last[np.isfinite(last)][:_WITNESS_LOGITS]
        )

        def reloaded() -> State:
            return archive.load(archive.dump(self._state(step, _STEM), _STEM), _STEM)

        return archive if self._resumes(step, reloaded) else None

    def footprint(self, step: Step) -> tuple[int, int]:
        """The bytes of a state that do not depend on its length, and those added by each token."""
        short, long = (size_in_bytes(self._state(step, n)) for n in (_STEM, PROBE_TOKENS))
        token_bytes = max(math.ceil((long - short) / (PROBE_TOKENS - _STEM)), 0)
        return max(short - _STEM * token_bytes, 0), token_bytes

    def _read(self, step: Step, state: State, start: int, end: int) -> tuple[Logits, State]:
        logits, state = step(Feed(state, start, self._tokens[start:end], end - start))
        return last_rows(logits, end - start).copy(), state

    def _state(self, step: Step, length: int) -> State:
        return step(Feed(None, 0, self._tokens[:length], 0))[1]

    def _resumes(self, step: Step, stem: Callable[[], State]) -> bool:
        return self._agrees(
            slice(_STEM, None), lambda: self._read(step, stem(), _STEM, PROBE_TOKENS)[0]
        )

    def _agrees(self, rows: slice, trial: Callable[[], Logits]) -> bool:
        return self._error(rows, trial) <= self._tolerance

    def _error(self, rows: slice, trial: Callable[[], Logits]) -> float:
        expected = self._expected[rows]
        allowed = np.isfinite(expected)  # A model may rule tokens out with minus infinity.
        try:
            difference = trial()[allowed] - expected[allowed]
        except Exception:
            log.debug("The model refused a trial of its state.", exc_info=True)
            return math.inf
        spread = np.ma.masked_invalid(expected).std(axis=1).mean()
        return float(np.sqrt(np.mean(np.square(difference))) / (spread or 1))
