"""Holds every handle. It finds reusable state, makes room, and keeps what is released.

It decides nothing about who runs. That is the scheduler's business.

Invariants:
- Every handle belongs to one admitted sequence or to one entry of the prefix cache.
- An admitted sequence has a handle that holds its `computed` tokens, or else follows a leader.
- A follower has no handle and a leader had one when it was chosen, so waiting forms no cycle.
- A follower has its leader's priority, so it never waits for one that is paused.
- `release` forgets all that `attach` set up, whatever the sequence's status.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from stoker.core.backend import Backend, Chunk, Embeddings, Handle, Reservation
from stoker.engine.cache_tiers import CacheTiers
from stoker.engine.disk_cache import DiskCache, SegmentFile, end_of
from stoker.engine.logprobs import PromptLogprobs
from stoker.engine.prefix_cache import Entry, has_room
from stoker.engine.sequence import Scheduled, Sequence, Status

_WORTH_WAITING_TOKENS = 16
"""Waiting for a leader must save more than this over the best hit that is ready."""
_WORTH_A_CHECKPOINT_TOKENS = 64
_SCORING_CANDIDATES = 64
"""How many of the closest entries are searched for a prompt's logprobs, which most lack."""


@dataclass(frozen=True, slots=True)
class _Hit:
    """State in memory that stands in for a sequence's first `length` tokens."""

    length: int = 0
    handle: Handle | None = None
    logprobs: PromptLogprobs = field(default_factory=PromptLogprobs)
    entry: Entry | None = None
    leader: Sequence | None = None
    """An admitted sequence that has yet to compute it."""


class KVCacheManager:
    def __init__(self, backend: Backend, disk: DiskCache | None) -> None:
        self._backend = backend
        self._disk = disk
        self._tiers = CacheTiers(backend)
        self._cache = self._tiers.ordinary
        """The only tier that is saved to disk."""
        self._handles: dict[Sequence, Handle] = {}
        self._followers: dict[Sequence, tuple[Sequence, int]] = {}
        """Each one's leader, and the position at which it will fork."""
        self._restores: dict[Sequence, deque[SegmentFile]] = {}
        self.capacity = backend.limits.capacity

    @property
    def used(self) -> int:
        return self.capacity - self._backend.free_tokens()

    # A sequence's life

    def fits(self, sequence: Sequence, headroom: int) -> bool:
        """Whether it fits beside those admitted, if each grows by `headroom` tokens."""
        hit = self._longest_hit(sequence)
        sources = [
            (sequence, hit.handle, hit.length),
            *((each, handle, each.computed) for each, handle in self._handles.items()),
            *(
                (each, self._handles.get(leader), position)
                for each, (leader, position) in self._followers.items()
            ),
        ]
        reservations = [
            Reservation(handle, shared, len(each.tokens) + min(headroom, each.output.remaining))
            for each, handle, shared in sources
        ]
        room = self.capacity
        if sequence.low_priority:
            room -= self._tiers.reserved_tokens(self.capacity)
            if self._backend.limits.needs_checkpoints and hit.length:
                # Its checkpoint must stay too, for the lines after it.
                reservations.append(Reservation(hit.handle, hit.length, hit.length))
        return room >= self._backend.tokens_required(reservations)

    def attach(self, sequence: Sequence, *, from_disk: bool = True) -> Status:
        """Starts it from the longest prefix there is: in the prefix cache, in flight or on disk.

        No space is set aside for its other tokens. `make_room` evicts for them before each step.
        """
        if sequence.stats.first_scheduled is None:
            sequence.stats.diverged_at = self._divergence(sequence)
        hit = self._longest_hit(sequence)
        if hit.leader:
            self._followers[sequence] = hit.leader, hit.length
            self._keep_shared_prefix(hit.leader, hit.length)
            return Status.WAITING_FOR_PREFIX
        # An entry counts as used only if the hit covers half of it, and not for a common opening.
        if hit.entry and 2 * hit.length >= len(hit.entry.key):
            self._tiers.touch(hit.entry, sequence)
        sequence.output.adopt(hit.logprobs)
        segments = self._saved_beyond(sequence, hit) if from_disk else []
        sequence.computed = segments[0].segment.start if segments else hit.length
        sequence.branch = self._missed_prefix(sequence, max(end_of(segments), hit.length))
        self._handles[sequence] = self._fork(hit.handle, sequence.computed)
        if hit.entry:
            self._tiers.drop_if_resumed(hit.entry, sequence)
        if not segments:
            return Status.RUNNING
        self._restores[sequence] = deque(segments)
        return Status.RESTORING

    def poll_leader(self, follower: Sequence) -> Status:
        """Attaches it anew once the leader has got there, or has left."""
        leader, position = self._followers[follower]
        if leader in self._handles and leader.computed < position:
            return Status.WAITING_FOR_PREFIX
        del self._followers[follower]
        return self.attach(follower)

    def restore_segment(self, sequence: Sequence) -> Status:
        """If that fails, the rest is computed instead."""
        assert self._disk is not None
        fits = self.make_room_to_restore(sequence)
        handle, file = self._handles[sequence], self._restores[sequence].popleft()
        if not (fits and self._disk.restore(handle, file)):
            self.release(sequence)
            return self.attach(sequence, from_disk=False)
        self.advance(sequence, file.segment.end)
        if self._restores[sequence]:
            return Status.RESTORING
        del self._restores[sequence]
        return Status.RUNNING

    def next_stop(self, sequence: Sequence) -> int:
        """Where its next chunk must end at the latest, so that it can be forked there."""
        stops = (
            *sequence.checkpoints,
            *self.fork_positions(sequence),
            len(sequence.tokens),
        )
        return min(stop for stop in stops if stop > sequence.computed)

    def fork_positions(self, leader: Sequence) -> list[int]:
        """The positions at which its followers will fork."""
        return [position for each, position in self._followers.values() if each is leader]

    def chunk(self, scheduled: Scheduled, embeddings: Mapping[int, Embeddings]) -> Chunk:
        sequence, draft, end = scheduled.sequence, scheduled.draft, scheduled.end
        return Chunk(
            self._handles[sequence],
            sequence.tokens[sequence.computed : end] + draft,
            logit_count=max(end + len(draft) - sequence.first_logit_position, 0),
            draft_count=len(draft),
            adapter=sequence.request.adapter,
            media=sequence.request.media,
            embeddings=embeddings,
        )

    def advance(self, sequence: Sequence, position: int) -> None:
        """Notes that it has computed this far, and takes a checkpoint if one is due."""
        sequence.computed = position
        if position in sequence.checkpoints and self._can_resume(sequence):
            self._keep(sequence, self._fork(self._handles[sequence], position), checkpoint=True)

    def roll_back(self, sequence: Sequence, position: int) -> None:
        """Drops rejected drafts. Any accepted ones that go with them become uncomputed again."""
        handle = self._handles[sequence]
        sequence.computed = self._backend.resume_point(handle, position)
        self._backend.truncate(handle, sequence.computed)

    def release(self, sequence: Sequence) -> None:
        """What it has computed goes to the prefix cache."""
        self._followers.pop(sequence, None)
        self._restores.pop(sequence, None)
        if (handle := self._handles.get(sequence)) is not None:
            if sequence.computed and self._can_resume(sequence):
                self._keep(sequence, handle)
            else:
                self._backend.free(handle)
            del self._handles[sequence]
        sequence.computed = 0

    # Memory

    def make_room(self, batch: list[Scheduled]) -> bool:
        """Evicts until the batch fits. False if the admitted sequences are in the way."""
        return self._make_room({each.sequence: each.size for each in batch})

    def make_room_to_restore(self, sequence: Sequence) -> bool:
        segment = self._restores[sequence][0].segment
        return self._make_room({sequence: segment.end - segment.start})

    def resize(self, growth: int) -> bool:
        """Evicts what does not fit. False if the admitted sequences are in the way."""
        capacity = self._backend.limits.capacity + growth
        if not self._evict_until(lambda: self.used <= capacity, low_priority=False):
            return False
        self._backend.resize(growth)
        self.capacity = capacity
        return True

    def save_segment(self, *, wait: bool) -> None:
        if self._disk:
            self._disk.save_segment(self._cache, wait=wait)

    def _make_room(self, counts: dict[Sequence, int]) -> bool:
        appends = [(self._handles[sequence], count) for sequence, count in counts.items()]
        is_done = partial(has_room, self._backend, appends)
        return self._evict_until(is_done, low_priority=any(each.low_priority for each in counts))

    def _evict_until(self, is_done: Callable[[], bool], *, low_priority: bool) -> bool:
        """It spares ordinary entries while a low-priority sequence could be preempted instead."""
        if is_done() or (low_priority and self._tiers.evict_unreserved(is_done, self.capacity)):
            return True
        if len(self._handles) > 1 and any(each.low_priority for each in self._handles):
            return self._tiers.evict_low_priority(is_done)
        return self._tiers.evict_until(is_done)

    def _fork(self, source: Handle | None, length: int) -> Handle:
        if len(self._tiers) + len(self._handles) >= self._backend.limits.max_handles:
            self._tiers.evict_entry(sparing=source if length else None)
        if source is None or not length:
            return self._backend.create()
        return self._backend.fork(source, length)

    def _can_resume(self, sequence: Sequence) -> bool:
        """From where it stands. It cannot while it holds only partial segments."""
        position = sequence.computed
        return self._backend.resume_point(self._handles[sequence], position) == position

    def _keep(self, sequence: Sequence, handle: Handle, *, checkpoint: bool = False) -> None:
        key = sequence.cache_key.prefix(sequence.computed)
        tier = self._tiers.tier_for(sequence, checkpoint=checkpoint)
        tier.insert(key, handle, sequence.output.prompt_logprobs)
        if self._disk and tier is self._cache:
            self._disk.save_later(key)

    def _keep_shared_prefix(self, leader: Sequence, end: int) -> None:
        """What two lines of a job share, later ones will too. So it gets a checkpoint at once."""
        is_wanted = leader.low_priority and self._backend.limits.needs_checkpoints
        earliest = leader.cached_tokens + _WORTH_A_CHECKPOINT_TOKENS
        # To share the whole prompt is only to be another choice of the same line.
        if is_wanted and earliest <= end < len(leader.request.prompt) - 1:
            leader.branch = min(end, leader.branch or end)

    # Finding a prefix

    def _longest_hit(self, sequence: Sequence) -> _Hit:
        best = self._cached_hit(sequence)
        to_beat = sequence.cache_key.prefix(best.length + 1)
        for other in self._handles:
            # Most share no more than the best does, as do a job's lines behind one instruction.
            if other.cache_key.starts_with(to_beat):
                best = max([best, *self._hits_in_flight(sequence, other)], key=_hit_score)
                to_beat = sequence.cache_key.prefix(_hit_score(best) + 1)
        return best

    def _cached_hit(self, sequence: Sequence) -> _Hit:
        best = _Hit()
        most = _SCORING_CANDIDATES if sequence.output.is_scoring else None
        for entry, shared in islice(self._tiers.matches(sequence.cache_key), most):
            if sequence.max_reusable(shared, shared) <= best.length:
                break
            logprobs = entry.prompt_logprobs.prefix(shared, sequence.request.logprobs)
            usable = sequence.max_reusable(shared, len(logprobs))
            if (length := self._backend.resume_point(entry.handle, usable)) > best.length:
                best = _Hit(length, entry.handle, logprobs, entry=entry)
        return best

    def _hits_in_flight(self, sequence: Sequence, other: Sequence) -> Iterator[_Hit]:
        handle, shared = self._handles[other], sequence.cache_key.shared_length(other.cache_key)
        # What it has computed can be forked now.
        logprobs = other.output.prompt_logprobs.prefix(shared, sequence.request.logprobs)
        usable = min(sequence.max_reusable(shared, len(logprobs)), other.computed)
        yield _Hit(self._backend.resume_point(handle, usable), handle, logprobs)
        # What it will compute can be waited for, unless it is paused.
        if other.low_priority == sequence.low_priority:
            scored = len(other.request.prompt) if other.output.scores_for(sequence.request) else 0
            if (future_length := sequence.max_reusable(shared, scored)) > other.computed:
                yield _Hit(future_length, handle, leader=other)

    def _saved_beyond(self, sequence: Sequence, hit: _Hit) -> list[SegmentFile]:
        """The segments to read, if the disk has more than memory does."""
        key = sequence.cache_key.prefix(sequence.first_logit_position)
        chain = self._disk.find(key) if self._disk and len(key) > hit.length else []
        if end_of(chain) <= hit.length:
            return []
        for index, file in reversed(list(enumerate(chain))):
            start = file.segment.start
            if hit.handle is None or start > hit.length:
                continue
            if self._backend.resume_point(hit.handle, start) == start:
                return chain[index:]
        return chain

    def _missed_prefix(self, sequence: Sequence, reused: int) -> int | None:
        """The end of a prefix that is cached, but cannot be resumed from. It has now come twice."""
        if self._backend.limits.needs_checkpoints and not sequence.output.generated:
            for _, shared in islice(self._tiers.matches(sequence.cache_key), 1):
                if (end := sequence.max_reusable(shared)) >= reused + _WORTH_A_CHECKPOINT_TOKENS:
                    return end
        return None

    def _divergence(self, sequence: Sequence) -> int | None:
        """Where it leaves the closest entry. None if it extends or repeats that entry."""
        key = sequence.cache_key.prefix(len(sequence.tokens) - 1)
        for entry, shared in self._tiers.matches(key):
            return shared if shared < min(len(entry.key), len(key)) else None
        return None


def _hit_score(hit: _Hit) -> int:
    return hit.length - (_WORTH_WAITING_TOKENS if hit.leader else 0)
