"""A transcript in each of the formats, or as a stream."""

import html
import math
from collections.abc import Iterable, Iterator

from stoker.core.events import Delta, Event, Failed, Finished, TokenLogprob
from stoker.core.languages import LANGUAGE_NAMES
from stoker.core.requests import Json
from stoker.core.speech import SAMPLE_RATE, Passage, Segment, Transcript
from stoker.dialects.audio.request import AudioBody
from stoker.dialects.openai import error_body, token_text
from stoker.dialects.wire import COMMENT, encode_json, sse

_TEXT = "text/plain; charset=utf-8"
_SEEK_SAMPLES = SAMPLE_RATE // 100


def write_transcript(
    body: AudioBody, transcript: Transcript, *, translated: bool
) -> tuple[bytes, str]:
    """The reply, and its content type."""
    match body.response_format:
        case "text":
            return f"{transcript.text}\n".encode(), _TEXT
        case "srt":
            return "".join(_srt(transcript.segments)).encode(), _TEXT
        case "vtt":
            return "".join(_vtt(transcript.segments)).encode(), "text/vtt; charset=utf-8"
        case "verbose_json":
            reply = _verbose(body, transcript, translated=translated)
        case "json":
            logprobs = (each for segment in transcript.segments for each in segment.logprobs)
            reply = {"text": transcript.text} | _logprobs(body, logprobs)
    usage = {"type": "duration", "seconds": math.ceil(transcript.seconds)}
    return encode_json(reply | {"usage": usage}), "application/json"


class TranscriptResponder:
    """A delta is one segment."""

    def __init__(self, body: AudioBody) -> None:
        self._body = body
        self._deltas: list[Delta] = []

    def stream(self, event: Event) -> Iterator[bytes]:
        match event:
            case Delta(_, text, logprobs):
                self._deltas.append(event)
                delta = {"type": "transcript.text.delta", "delta": text}
                yield sse(delta | _logprobs(self._body, logprobs))
            case Finished(usage):
                text = "".join(each.text for each in self._deltas)
                counts = {
                    "type": "tokens",
                    "input_tokens": usage.prompt_tokens,
                    "output_tokens": usage.completion_tokens,
                    "total_tokens": usage.prompt_tokens + usage.completion_tokens,
                }
                done = {"type": "transcript.text.done", "text": text, "usage": counts}
                every = (logprob for each in self._deltas for logprob in each.logprobs)
                yield sse(done | _logprobs(self._body, every))
            case Failed(error):
                yield sse(error_body(error))

    def keep_alive(self) -> bytes:
        return COMMENT


def _verbose(body: AudioBody, transcript: Transcript, *, translated: bool) -> Json:
    pairs = ((passage, segment) for passage in transcript.passages for segment in passage.segments)
    reply: Json = {
        "task": "translate" if translated else "transcribe",
        "language": LANGUAGE_NAMES["en" if translated else transcript.language],
        "duration": round(transcript.seconds, 3),
        "text": transcript.text,
        "segments": [{"id": index} | _segment(*pair) for index, pair in enumerate(pairs)],
    }
    if "word" in body.timestamp_granularities:
        reply["words"] = [
            {"word": word.text, "start": round(word.start, 3), "end": round(word.end, 3)}
            for segment in transcript.segments
            for word in segment.words
        ]
    return reply


def _segment(passage: Passage, segment: Segment) -> Json:
    return {
        "seek": passage.offset // _SEEK_SAMPLES,
        "start": round(segment.start, 3),
        "end": round(segment.end, 3),
        "text": segment.text,
        "tokens": segment.tokens,
        "temperature": passage.temperature,
        "avg_logprob": passage.mean_logprob,
        "compression_ratio": passage.compression_ratio,
        "no_speech_prob": passage.no_speech_probability,
    }


def _logprobs(body: AudioBody, logprobs: Iterable[TokenLogprob]) -> Json:
    entries = (
        {"token": token_text(each.token), "logprob": each.logprob, "bytes": list(each.token)}
        for each in logprobs
    )
    return {"logprobs": list(entries)} if body.wants_logprobs else {}


def _srt(segments: Iterable[Segment]) -> Iterator[str]:
    for number, segment in enumerate(segments, 1):
        line = _line(segment).replace("-->", "- ->")
        yield f"{number}\n{_times(segment).replace('.', ',')}\n{line}\n\n"


def _vtt(segments: Iterable[Segment]) -> Iterator[str]:
    yield "WEBVTT\n\n"
    for segment in segments:
        yield f"{_times(segment)}\n{html.escape(_line(segment), quote=False)}\n\n"


def _line(segment: Segment) -> str:
    """A blank line would end the cue."""
    return " ".join(segment.text.split())


def _times(segment: Segment) -> str:
    return f"{_clock(segment.start)} --> {_clock(segment.end)}"


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
