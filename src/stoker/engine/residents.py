"""Which sequences hold state in the back end, and where that state comes from and goes to.

Invariants:
- Every handle belongs to one running sequence or to one entry of the prefix cache.
- A running sequence has a handle that holds its `computed` tokens, or else a leader.
- A leader is older than its followers and has a handle, so waiting cannot form a cycle.
- The oldest running sequence is never parked for another, so one always makes progress.
- No API key waits while another holds two seats more than it does.
"""

from collections import Counter, deque

from stoker.core.backend import Backend, Handle
from stoker.engine.disk_cache import DiskCache
from stoker.engine.lines import Lines
from stoker.engine.prefix_cache import Match, PrefixCache
from stoker.engine.sequence import Sequence
from stoker.engine.tokens import shared_length

_WORTH_WAITING_TOKENS = 16


class Residents:
    def __init__(self, backend: Backend, disk: DiskCache | None) -> None:
        self._backend = backend
        self._limits = backend.limits
        self._disk = disk
        self._crowded = False
        self.cache = PrefixCache(backend)
        self.waiting = Lines()
        self.running: dict[int, Sequence] = {}  # Oldest first.

    def add(self, sequence: Sequence) -> None:
        self.waiting.add(sequence)

    def remove(self, job: int) -> None:
        """Ends a job, finished or not. What it computed stays in the cache."""
        self.waiting.discard(job)
        if sequence := self.running.get(job):
            self._retire(sequence)
            self._crowded = False

    def admit(self) -> list[int]:
        """Returns the jobs that it seats."""
        for sequence in self.running.values():
            if (leader := sequence.leader) and (
                leader.handle is None or leader.computed >= sequence.shared
            ):
                self._seat(sequence)
        seated = []
        while self.waiting:
            held = Counter(each.job.owner for each in self.running.values())
            sequence = self.waiting.foremost(held)
            if self._has_place_for(sequence):
                self.waiting.discard(sequence.job.id)
                self.running[sequence.job.id] = sequence
                self._seat(sequence)
                seated.append(sequence.job.id)
            elif not self._make_way_for(sequence.job.owner, held):
                break
        return seated

    def restore_some(self, sequence: Sequence) -> None:
        """Reads one saved segment. If that fails, the rest is computed instead."""
        assert self._disk is not None
        assert sequence.handle is not None
        segment = sequence.saved.popleft()
        fits = self.make_room(self._backend.cost(sequence.handle, segment.end - segment.start))
        if fits and self._disk.restore(sequence.handle, segment):
            sequence.computed = segment.end
            self.checkpoint(sequence, at_boundary=True)
        else:
            sequence.saved.clear()
            if sequence.computed:
                self._keep(sequence, sequence.handle)
                sequence.handle = None
            self._seat(sequence, from_disk=False)

    def make_room(self, tokens: int) -> bool:
        while self._backend.free_tokens() < tokens:
            if not self.cache.evict():
                return False
        return True

    def park_youngest(self) -> None:
        """Sends a sequence back to the head of the queue. It resumes from what is then cached."""
        sequence = next(reversed(self.running.values()))
        assert len(self.running) > 1, "the back end promised room for any one sequence"
        self._park(sequence)
        self._crowded = True

    def next_stop(self, sequence: Sequence) -> int:
        """Where a chunk must end, so that state which cannot rewind can be forked there."""
        if self._limits.rewinds:
            return len(sequence.tokens)
        stops = (*sequence.job.checkpoints, *self.awaited(sequence), len(sequence.tokens))
        return min(stop for stop in stops if stop > sequence.computed)

    def awaited(self, leader: Sequence) -> list[int]:
        return [each.shared for each in self.running.values() if each.leader is leader]

    def checkpoint(self, sequence: Sequence, *, at_boundary: bool = False) -> None:
        """Copies state that cannot rewind, if it stands where a later prompt may resume."""
        if self._limits.rewinds or sequence.handle is None:
            return
        if at_boundary or sequence.computed in sequence.job.checkpoints:
            self._make_handle()
            self._keep(sequence, self._backend.fork(sequence.handle, sequence.computed))

    def _has_place_for(self, sequence: Sequence) -> bool:
        if len(self.running) >= self._limits.max_sequences:
            return False
        # Once it is crowded, asking again before a job ends would only repeat the work.
        self._crowded = bool(self.running) and (self._crowded or not self._fits(sequence))
        return not self._crowded

    def _make_way_for(self, owner: str, held: Counter[str]) -> bool:
        [(greediest, count)] = held.most_common(1)
        if count <= held[owner] + 1:
            return False
        self._park(next(s for s in reversed(self.running.values()) if s.job.owner == greediest))
        self._crowded = False
        return True

    def _park(self, sequence: Sequence) -> None:
        self._retire(sequence)
        self.waiting.add(sequence, first=True)

    def _fits(self, sequence: Sequence) -> bool:
        """Whether all known tokens would fit. Replies may still outgrow the room, and be parked."""
        promised = sum(len(each.tokens) - each.shared for each in self.running.values())
        return (
            promised + len(sequence.tokens) - self._leader_for(sequence)[1] <= self._limits.capacity
        )

    def _seat(self, sequence: Sequence, *, from_disk: bool = True) -> None:
        """Starts from the longest prefix on offer: cached, in a running sequence or on disk."""
        if sequence.handle is not None:
            self._backend.free(sequence.handle)
        sequence.handle = sequence.leader = None
        self._make_handle()
        salt, reusable = sequence.job.cache_salt, sequence.tokens[: sequence.first_wanted_row]
        match = self.cache.find(salt, reusable)
        if sequence.began is None:
            sequence.diverged_at = match.diverged_at
        leader, sequence.shared = self._leader_for(sequence)
        if leader and sequence.shared > match.length:
            if leader.computed >= sequence.shared:
                match = Match(leader.handle, sequence.shared)
            elif sequence.shared >= match.length + _WORTH_WAITING_TOKENS:
                sequence.leader, sequence.computed = leader, 0
                return
        saved = self._disk.find(salt, reusable, match.length) if self._disk and from_disk else []
        sequence.saved = deque(saved)
        sequence.computed = saved[0].start if saved else match.length
        if match.handle is None or not sequence.computed:
            sequence.handle = self._backend.create()
        else:
            sequence.handle = self._backend.fork(match.handle, sequence.computed)

    def _leader_for(self, sequence: Sequence) -> tuple[Sequence | None, int]:
        best: tuple[Sequence | None, int] = None, 0
        for other in self.running.values():
            if other is sequence:
                break
            if other.handle is not None and other.job.cache_salt == sequence.job.cache_salt:
                shared = min(
                    shared_length(other.tokens, sequence.tokens), sequence.first_wanted_row
                )
                if shared > best[1] and (self._limits.rewinds or other.computed <= shared):
                    best = other, shared
        return best

    def _make_handle(self) -> None:
        while (
            len(self.cache) + len(self.running) >= self._limits.max_handles and self.cache.evict()
        ):
            pass

    def _retire(self, sequence: Sequence) -> None:
        del self.running[sequence.job.id]
        if sequence.handle is not None:
            if sequence.computed:
                self._keep(sequence, sequence.handle)
            else:
                self._backend.free(sequence.handle)
        sequence.handle = sequence.leader = None
        sequence.computed = 0

    def _keep(self, sequence: Sequence, handle: Handle) -> None:
        salt, tokens = sequence.job.cache_salt, sequence.tokens[: sequence.computed]
        self.cache.keep(salt, tokens, handle)
        if self._disk:
            self._disk.remember(salt, tokens)
