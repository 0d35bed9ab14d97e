"""One admitted recording: its windows go to the worker one by one, and come back as events."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import IO, TYPE_CHECKING, TypeAlias

from stoker.core.errors import StokerError
from stoker.core.events import (
    Block,
    BlockClosed,
    BlockOpened,
    ChoiceFinished,
    Delta,
    Event,
    Failed,
    Finished,
    Started,
    Timings,
    Usage,
)
from stoker.core.extras import require_pyav
from stoker.core.speech import (
    SAMPLE_RATE,
    TICK_SAMPLES,
    WINDOW_SAMPLES,
    Passage,
    Transcript,
    Window,
)
from stoker.runtime.offload import SizeTiers
from stoker.runtime.silence import leading_silence, sounds_after

if TYPE_CHECKING:
    from stoker.formats.audio import Recording

Transcribe: TypeAlias = Callable[[Window], Awaitable[Passage]]

_decode = partial(SizeTiers().run, 2 * WINDOW_SAMPLES)
"""A thread of its own, so that audio never waits for a tokeniser, nor a prompt for audio."""
_MOST_HISTORY = 750
"""As many tokens as any model reads."""
_HOTTEST_HISTORY = 0.5
"""Text that was sampled at a higher temperature would mislead the next window."""
_TELLING_TOKENS = 20
"""Less text may be a ring tone, or an "OK", which say nothing of the language."""
_OVERLAP = 5 * SAMPLE_RATE
"""After a long noise, the model misses speech that begins just before the window ends."""


@asynccontextmanager
async def open_recording(file: IO[bytes]) -> AsyncIterator["Recording"]:
    recording = await _decode(partial(_open, file))
    try:
        yield recording
    finally:  # A thread may still be decoding it.
        asyncio.get_running_loop().run_in_executor(None, recording.close)


class Transcription:
    def __init__(self, model_id: str, ignored: tuple[str, ...], load_seconds: float) -> None:
        self.ignored = ignored
        self.ended = False
        """Whether the final event has been handed out."""
        self.transcript = Transcript()
        """Complete once it has ended."""
        self._events: asyncio.Queue[Event] = asyncio.Queue()
        self._emit(Started(model_id, 0, load_seconds=load_seconds), BlockOpened(0, Block("text")))

    async def receive(self) -> list[Event]:
        """Waits for a window, and returns all that is new. Cancelling it loses nothing."""
        events = [await self._events.get()]
        events += (self._events.get_nowait() for _ in range(self._events.qsize()))
        self.ended = isinstance(events[-1], Finished | Failed)
        return events

    @asynccontextmanager
    async def running(
        self, recording: "Recording", first: Window, transcribe: Transcribe
    ) -> AsyncIterator[None]:
        task = asyncio.create_task(self._run(recording, first, transcribe))
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()  # Raises a bug, for the log.

    async def _run(self, recording: "Recording", window: Window, transcribe: Transcribe) -> None:
        final: Event = Failed(StokerError("Stoker failed on this recording. See the server's log."))
        try:
            while len(samples := await _decode(partial(recording.window, window.offset))):
                window = replace(window, samples=samples)
                if silent := await _decode(partial(leading_silence, samples)):
                    window = replace(window, offset=window.offset + silent)
                else:
                    self._add(passage := await transcribe(window))
                    window = await _decode(partial(_following, window, passage))
            self.ignored += tuple(f"file.{each}" for each in sorted(recording.left_out))
            final = self._finish(window)
        except StokerError as error:
            final = Failed(error)
        finally:
            self._emit(final)

    def _add(self, passage: Passage) -> None:
        is_first = not any(each.segments for each in self.transcript.passages)
        self.transcript.passages.append(passage)
        for index, segment in enumerate(passage.segments):
            text = segment.text.lstrip() if is_first and not index else segment.text
            self._emit(Delta(0, text, segment.logprobs))

    def _finish(self, last: Window) -> Finished:
        transcript, passages = self.transcript, self.transcript.passages
        transcript.seconds = last.offset / SAMPLE_RATE
        transcript.language = _language(last, passages)
        self._emit(BlockClosed(0), ChoiceFinished(0, "stop"))
        written = sum(each.text_tokens for each in passages)
        timings = Timings(
            prompt_seconds=sum(each.encoder_seconds for each in passages),
            generation_seconds=sum(each.decoder_seconds for each in passages),
        )
        return Finished(Usage(-(-last.offset // TICK_SAMPLES), written), timings)

    def _emit(self, *events: Event) -> None:
        for event in events:
            self._events.put_nowait(event)


def _open(file: IO[bytes]) -> "Recording":
    require_pyav()
    from stoker.formats.audio import Recording  # Late, as FFmpeg's libraries are large.

    return Recording(file)


def _heard(window: Window, passage: Passage) -> int:
    """Whisper may stop at a pause, as if nothing more were said. Then the rest is heard again."""
    if not passage.segments:
        is_last = len(window.samples) < WINDOW_SAMPLES
        return passage.consumed if is_last else min(passage.consumed, WINDOW_SAMPLES - _OVERLAP)
    end = round(passage.segments[-1].end * SAMPLE_RATE) - window.offset
    stopped_short = SAMPLE_RATE <= end < passage.consumed and sounds_after(window.samples, end)
    return end if stopped_short else passage.consumed


def _following(window: Window, passage: Passage) -> Window:
    """The first sentence or two settle the language."""
    history = (*window.history, *(token for each in passage.segments for token in each.tokens))
    return replace(
        window,
        offset=window.offset + _heard(window, passage),
        history=history[-_MOST_HISTORY:] if passage.temperature <= _HOTTEST_HISTORY else (),
        languages=(passage.language,)
        if passage.text_tokens >= _TELLING_TOKENS
        else window.languages,
    )


def _language(last: Window, passages: list[Passage]) -> str:
    spoken = [each for each in passages if each.segments]
    if len(last.languages) == 1 or not spoken:
        return next(iter(last.languages), "en")
    return max(spoken, key=lambda each: each.text_tokens).language
