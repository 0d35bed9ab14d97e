"""What Ollama's requests have in common."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import AliasChoices, Field, field_validator

from stoker.core.errors import InvalidRequestError
from stoker.core.requests import Json, Options, Reasoning
from stoker.dialects.ollama.wire import KeepAlive
from stoker.dialects.openai import MOST_ALTERNATIVES
from stoker.dialects.options import OptionsBody
from stoker.dialects.wire import Body

_FOR_LOADING = {"model", "keep_alive", "stream"}


class NamingBody(Body):
    model: str = Field(
        min_length=1, max_length=1000, validation_alias=AliasChoices("model", "name")
    )

    @classmethod
    def parse(cls, data: Json) -> Self:
        """Ollama's own client sends every field that it has, filled in or not."""
        return super().parse({key: value for key, value in data.items() if value != ""})

    def unknown_keys(self) -> Iterator[str]:
        extra = self.model_extra or {}
        return (key for key, value in extra.items() if value and value != self.model)


class PullBody(NamingBody):
    stream: bool = True


class OllamaBody(OptionsBody):
    """A request that generates. The fields of `options` are read as if they stood beside it."""

    api = "ollama"
    field_names: ClassVar[Mapping[str, str]] = {
        "response_format": "format",
        "reasoning": "think",
        "reasoning_effort": "think",
    }

    stream: bool = True
    think: Annotated[bool | str, Field(union_mode="left_to_right")] | None = None
    keep_alive: KeepAlive | None = None
    truncate: bool = True
    shift: bool = False
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)] = 0

    @classmethod
    def parse(cls, data: Json) -> Self:
        options = data.get("options") or {}
        if not isinstance(options, dict):
            raise InvalidRequestError(
                'options should be an object, as in {"temperature": 0}.', param="options"
            )
        any_object = {"format": "json"} if data.get("format") == {} else {}
        return super().parse(data | any_object | {"options": options})

    @field_validator("format")
    @classmethod
    def _refuse_other_names(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError('Input should be "json" or a JSON schema')
        return value

    def unknown_keys(self) -> Iterator[str]:
        extra = self.model_extra or {}
        yield from (key for key in super().unknown_keys() if extra.get(key) != "")
        if self.shift:
            yield "shift"

    def unused_in_loading(self) -> Iterator[str]:
        """For a request that only loads or unloads the model."""
        given = sorted(self.model_fields_set - _FOR_LOADING)
        return (name for name in given if getattr(self, name) not in ("", []))

    def to_options(self) -> Options:
        options = self.options(self.top_logprobs if self.logprobs or self.top_logprobs else None)
        # To Ollama, a limit of zero is none.
        return replace(options, max_tokens=options.max_tokens or None)

    def to_reasoning(self) -> Reasoning:
        if isinstance(self.think, str):
            return Reasoning(effort="high" if self.think == "max" else self.think or None)
        return Reasoning(self.think)
