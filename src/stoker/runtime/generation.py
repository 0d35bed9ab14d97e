"""One admitted request: its jobs' updates, turned into the event stream."""

from stoker.core.engine import EngineOutput, Outcome
from stoker.core.errors import StokerError
from stoker.core.events import Event, Failed, Finished, Started, Timings, Usage
from stoker.runtime.inbox import Inbox
from stoker.runtime.planning import Order


class Generation:
    def __init__(self, model_id: str, order: Order, inbox: Inbox[EngineOutput]) -> None:
        self.ignored = order.ignored
        self.ended = False
        """Whether the final event has been handed out."""
        self._inbox = inbox
        self._parsers = {
            job.id: parser for job, parser in zip(order.jobs, order.parsers, strict=True)
        }
        # A prompt counts once, however many choices it has.
        self._prompts = {job.id: len(job.prompt) for job in order.jobs if job.choice == 0}
        self._outcomes: dict[int, Outcome] = {}
        self._started: Started | None = Started(
            model_id, sum(self._prompts.values()), order.jobs[0].sampling
        )

    async def receive(self) -> list[Event]:
        """Waits for the worker, and returns all that is new. Cancelling it loses nothing."""
        if self._started:
            started, self._started = self._started, None
            return [started]
        events = self._translate(await self._inbox.get())
        while not (self.ended or self._inbox.empty()):
            events += self._translate(self._inbox.get_nowait())
        return events

    def _translate(self, update: EngineOutput | StokerError) -> list[Event]:
        if isinstance(update, StokerError):
            self.ended = True
            return [Failed(update)]
        if update.outcome and update.outcome.failure:
            return self._translate(update.outcome.failure)
        events = list(self._parsers[update.request_id].feed(update))
        if update.outcome:
            self._outcomes[update.request_id] = update.outcome
            if len(self._outcomes) == len(self._parsers):
                self.ended = True
                events.append(Finished(self._usage(), self._timings()))
        return events

    def _usage(self) -> Usage:
        return Usage(
            prompt_tokens=sum(self._prompts.values()),
            completion_tokens=sum(outcome.generated_tokens for outcome in self._outcomes.values()),
            cached_tokens=sum(self._outcomes[job].cached_tokens for job in self._prompts),
            reasoning_tokens=sum(parser.reasoning_tokens for parser in self._parsers.values()),
        )

    def _timings(self) -> Timings:
        first = self._outcomes[next(iter(self._prompts))].timings
        every = [outcome.timings for outcome in self._outcomes.values()]
        return Timings(
            queue_seconds=first.queue_seconds,
            prompt_seconds=first.prompt_seconds,
            generation_seconds=max(each.generation_seconds for each in every),
            drafted_tokens=sum(each.drafted_tokens for each in every),
            accepted_tokens=sum(each.accepted_tokens for each in every),
            diverged_at=first.diverged_at,
        )
