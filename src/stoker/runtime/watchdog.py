"""Tells a worker that has stopped making progress from one that is only slow.

One step of a large model on a slow machine can take minutes, but it burns CPU time all the while.
So silence counts quickly against a worker that is not computing, and slowly against one that is.
"""

from dataclasses import dataclass

_SIGN_OF_LIFE_CPU_SECONDS = 0.05
_COMPUTING_FACTOR = 15
_SUSPICION_SECONDS = 10


@dataclass(slots=True)
class Watchdog:
    """It counts its own ticks, so a machine that sleeps does not make a worker look stuck."""

    stall_seconds: float
    _silent: float = 0.0
    _still: float = 0.0
    _cpu_seconds: float = 0.0

    @property
    def interval(self) -> float:
        return min(self.stall_seconds / 8, 1.0)

    @property
    def suspicious(self) -> bool:
        still = self._still >= min(self.stall_seconds / 2, _SUSPICION_SECONDS)
        return still or self._silent >= self.stall_seconds * _COMPUTING_FACTOR / 2

    def reset(self) -> None:
        self._silent = self._still = 0.0

    def tick(self, cpu_seconds: float, *, loading: bool) -> str | None:
        """Counts one more interval with no report. Returns the reason to give up, if any."""
        self._silent += 0 if loading else self.interval
        self._still += self.interval
        if cpu_seconds - self._cpu_seconds >= _SIGN_OF_LIFE_CPU_SECONDS:
            self._cpu_seconds, self._still = cpu_seconds, 0.0
        if self._still >= self.stall_seconds:
            return f"It made no progress for {self._still:.0f} s (see --stall-seconds)."
        if self._silent >= self.stall_seconds * _COMPUTING_FACTOR:
            return f"One step took more than {self._silent:.0f} s (see --stall-seconds)."
        return None
