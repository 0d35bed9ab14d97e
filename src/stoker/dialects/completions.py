"""`POST /v1/completions`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field, StrictInt

from stoker.core.bounds import MOST_CHARACTERS, TextTooLargeError
from stoker.core.errors import InvalidRequestError
from stoker.core.events import Choice, ChoiceFinished, Delta, Event, TokenLogprob
from stoker.core.requests import CompletionRequest, Json
from stoker.dialects.openai import MOST_ALTERNATIVES, ChoicesResponder, GenerationBody, token_text

_MOST_COMPLETIONS = 2048
# Or each branch of the union would list an error for each of a million tokens.
_Texts = Annotated[list[str], Field(fail_fast=True)]
_Ids = Annotated[list[StrictInt], Field(fail_fast=True)]


class CompletionBody(GenerationBody):
    api = "completions"

    prompt: str | _Texts | _Ids | Annotated[list[_Ids], Field(fail_fast=True)]
    suffix: str = ""
    echo: bool = False
    logprobs: Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)] | None = None

    def to_request(self) -> CompletionRequest:
        prompts = self._prompts()
        if not 0 < len(prompts) * self.n <= _MOST_COMPLETIONS:
            raise InvalidRequestError(
                f"One request makes 1 to {_MOST_COMPLETIONS} completions, "
                f"and this one asks for {len(prompts) * self.n}.",
                param="prompt",
            )
        if len(self.suffix) * len(prompts) > MOST_CHARACTERS:  # Each prompt gets a copy.
            raise TextTooLargeError("suffix")
        if self.suffix and self.echo:
            raise InvalidRequestError(
                "echo cannot be combined with a suffix. Leave one of them out.", param="echo"
            )
        ignored = tuple(self.unknown_keys())
        return CompletionRequest(
            self.model,
            prompts,
            self.options(self.logprobs),
            self.echo,
            self.suffix or None,
            ignored=ignored,
        )

    def _prompts(self) -> tuple[str | tuple[int, ...], ...]:
        if isinstance(self.prompt, str):
            return (self.prompt,)
        if ids := tuple(each for each in self.prompt if isinstance(each, int)):
            return (ids,)
        return tuple(
            each if isinstance(each, str) else tuple(each)
            for each in self.prompt
            if not isinstance(each, int)
        )


class CompletionResponder(ChoicesResponder):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionBody) -> None:
        super().__init__(body)
        self._wants_logprobs = body.logprobs is not None
        self._characters: Counter[int] = Counter()

    def whole_choice(self, index: int, choice: Choice) -> Json:
        return self._choice(index, 0, choice.joined("text"), choice.logprobs, choice.reason)

    def chunk_choices(self, event: Event) -> Iterator[Json]:
        match event:
            case Delta(index, text, logprobs):
                yield self._choice(index, self._characters[index], text, logprobs, None)
                self._characters[index] += len(text)
            case ChoiceFinished(index, reason):
                yield self._choice(index, self._characters[index], "", (), reason)

    def _choice(
        self,
        index: int,
        start: int,
        text: str,
        logprobs: Sequence[TokenLogprob],
        reason: str | None,
    ) -> Json:
        scores = _logprobs(text, start, logprobs) if self._wants_logprobs else None
        return {"index": index, "text": text, "logprobs": scores, "finish_reason": reason}


def _logprobs(text: str, start: int, logprobs: Sequence[TokenLogprob]) -> Json:
    return {
        "tokens": [token_text(each.token) for each in logprobs],
        "token_logprobs": [each.logprob for each in logprobs],
        "top_logprobs": [_alternatives(each) for each in logprobs],
        "text_offset": [start + offset for offset in _offsets(text, logprobs)],
    }


def _alternatives(scored: TokenLogprob) -> dict[str, float] | None:
    """As at OpenAI, the chosen token is always among them."""
    if scored.logprob is None:
        return None
    return {
        token_text(token): value
        for token, value in (*scored.alternatives, (scored.token, scored.logprob))
    }


def _offsets(text: str, logprobs: Sequence[TokenLogprob]) -> Iterator[int]:
    """Where each token begins, in characters. One not shown, such as a BOS, takes no room."""
    encoded, at, characters = text.encode(), 0, 0
    for each in logprobs:
        yield characters
        for shown in (each.token, each.token.removeprefix(b" ")):
            if encoded.startswith(shown, at):
                at += len(shown)
                characters += sum(byte & 0xC0 != 0x80 for byte in shown)
                break
