"""One admitted request: the engine's outputs, turned into the event stream."""

from stoker.core.engine import EngineOutput, Outcome
from stoker.core.errors import StokerError
from stoker.core.events import Event, Failed, Finished, Started, Timings, Usage
from stoker.runtime.inbox import Inbox
from stoker.runtime.input_processor import ProcessedRequest


class Generation:
    def __init__(
        self,
        model_id: str,
        processed: ProcessedRequest,
        inbox: Inbox[EngineOutput],
        load_seconds: float,
    ) -> None:
        self.ignored = processed.ignored
        self.ended = False
        """Whether the final event has been handed out."""
        self._inbox = inbox
        requests = processed.engine_requests
        self._parsers = {
            each.id: parser for each, parser in zip(requests, processed.parsers, strict=True)
        }
        # A prompt counts once, however many choices it has.
        self._prompts = {each.id: len(each.prompt) for each in requests if each.choice == 0}
        self._outcomes: dict[int, Outcome] = {}
        self._started: Started | None = Started(
            model_id,
            sum(self._prompts.values()),
            requests[0].sampling,
            load_seconds,
            processed.messages_left_out,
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

    def _translate(self, output: EngineOutput | StokerError) -> list[Event]:
        if isinstance(output, StokerError):
            self.ended = True
            return [Failed(output)]
        if output.outcome and output.outcome.failure:
            return self._translate(output.outcome.failure)
        events = list(self._parsers[output.request_id].feed(output))
        if output.outcome:
            self._outcomes[output.request_id] = output.outcome
            if len(self._outcomes) == len(self._parsers):
                self.ended = True
                events.append(Finished(self._usage(), self._timings()))
        return events

    def _usage(self) -> Usage:
        return Usage(
            prompt_tokens=sum(self._prompts.values()),
            completion_tokens=sum(outcome.generated_tokens for outcome in self._outcomes.values()),
            cached_tokens=sum(self._outcomes[each].cached_tokens for each in self._prompts),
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
