"""The fields of a form that comes with a recording."""

from collections.abc import Iterable, Iterator
from typing import IO, Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from stoker.core.errors import InvalidRequestError
from stoker.core.languages import LANGUAGE_NAMES, language_code
from stoker.core.requests import Json
from stoker.core.speech import TranscriptionRequest
from stoker.dialects.wire import Body

_LISTS = ("languages", "include", "timestamp_granularities")
_DETECT = "auto"


def _as_code(text: str) -> str:
    if text.strip().lower() == _DETECT:
        return _DETECT
    if not (code := language_code(text)):
        raise ValueError(
            f"{text[:40]!r} is no language of Whisper's. Give a code such as en, or leave it out"
        )
    return code


Language = Annotated[str, AfterValidator(_as_code)]
ResponseFormat = Literal["json", "text", "srt", "vtt", "verbose_json"]


class AudioBody(Body):
    file: bytes = Field(
        description="WAV, MP3, M4A, Ogg, WebM or FLAC.", json_schema_extra={"format": "binary"}
    )
    """Empty here, as the recording itself stays in its file."""
    model: str | None = None
    language: Language | None = Field(None, description="Of the speech. Default: detected.")
    languages: list[Language] = Field([], description="Those to detect it among.")
    prompt: str = ""
    response_format: Annotated[
        ResponseFormat, BeforeValidator(lambda name: str(name).strip().lower())
    ] = "json"
    temperature: float = Field(0, ge=0, le=2)
    seed: int | None = None
    timestamp_granularities: list[Literal["segment", "word"]] = []
    include: list[str] = []
    stream: bool = False

    @classmethod
    def from_form(cls, fields: Iterable[tuple[str, str]]) -> Self:
        """A list is its name repeated, with or without brackets. An empty value is absent."""
        data: Json = {"file": b""}
        for key, value in fields:
            name = key.partition("[")[0] or key
            if name in _LISTS:
                items = (item.strip(" \"'[]") for item in value.split(","))
                data.setdefault(name, []).extend(filter(None, items))
            elif value.strip():
                if name in cls.model_fields and data.get(name, value) != value:
                    raise InvalidRequestError(f"{name} is given twice. Keep one.", param=name)
                data[name] = value
        _refuse_diarisation(data)
        return cls.parse(data)

    @property
    def wants_logprobs(self) -> bool:
        return "logprobs" in self.include and self.response_format == "json"

    def to_request(self, audio: IO[bytes], *, translate: bool) -> TranscriptionRequest:
        word_times = "word" in self.timestamp_granularities
        if word_times and self.response_format != "verbose_json":
            raise InvalidRequestError(
                "The times of words need response_format=verbose_json.",
                param="timestamp_granularities",
            )
        if self.stream and self.response_format not in ("json", "text"):
            raise InvalidRequestError(
                f"A stream carries only text, so it cannot be {self.response_format}. Leave out "
                "`stream` or `response_format`.",
                param="stream",
            )
        languages = [self.language] if self.language else self.languages
        return TranscriptionRequest(
            self.model,
            audio,
            translate,
            tuple(LANGUAGE_NAMES if _DETECT in languages else languages),
            self.prompt,
            self.temperature,
            self.seed,
            word_times,
            tuple(self._ignored()),
        )

    def _ignored(self) -> Iterator[str]:
        yield from self.unknown_keys()
        if set(self.include) - ({"logprobs"} if self.wants_logprobs else set()):
            yield "include"
        if self.language and self.languages:
            yield "languages"
        if self.timestamp_granularities and self.response_format in ("json", "text"):
            yield "timestamp_granularities"


def _refuse_diarisation(data: Json) -> None:
    asked: list[str] = [
        name for name in ("known_speaker_names", "known_speaker_references") if name in data
    ]
    if data.get("response_format") == "diarized_json":
        asked.insert(0, "response_format")
    for name in asked:
        raise InvalidRequestError(
            f"{name} asks who is speaking, which Whisper cannot tell. Leave it out.", param=name
        )
