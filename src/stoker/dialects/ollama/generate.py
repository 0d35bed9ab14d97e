"""`POST /api/generate`: one turn of a chat, a raw completion, or fill-in-the-middle."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from stoker.core.errors import InvalidRequestError
from stoker.core.events import Started
from stoker.core.requests import ChatRequest, CompletionRequest, Json, Message
from stoker.dialects.attachments import listed_images
from stoker.dialects.ollama.context import decode_context, encode_context
from stoker.dialects.ollama.request import OllamaBody
from stoker.dialects.ollama.response import Content, OllamaResponder

_PROMPT_ALONE = re.compile(r"\{\{-? *\.Prompt *-?\}\}")


class GenerateBody(OllamaBody):
    field_names: ClassVar[Mapping[str, str]] = {**OllamaBody.field_names, "messages": "context"}

    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    context: list[int] = Field([], fail_fast=True)
    raw: bool = False
    images: list[Any] = []

    @property
    def generates(self) -> bool:
        return bool(self.prompt or self.suffix or self.images)

    def to_request(self, *, has_template: bool = True) -> ChatRequest | CompletionRequest:
        if self.template and not _PROMPT_ALONE.fullmatch(self.template):
            raise InvalidRequestError(
                "template is in Go's language, which Stoker does not run. Write the whole prompt "
                'and send "raw": true, or set a Jinja template in stoker.toml.',
                param="template",
            )
        is_bare = not (has_template or self.system or self.context or self.images)
        if self.raw or self.template or self.suffix or is_bare:
            return self._completion()
        return ChatRequest(
            model=self.model,
            messages=self._messages(),
            options=self.to_options(),
            reasoning=self.to_reasoning(),
            truncate=self.truncate,
            ignored=tuple(self.unknown_keys()),
        )

    def _completion(self) -> CompletionRequest:
        if self.images:
            raise InvalidRequestError(
                "images go through the model's chat template. Leave out raw, template and suffix.",
                param="images",
            )
        if self.raw and (self.system or self.context):
            param = "system" if self.system else "context"
            raise InvalidRequestError(
                f"A raw prompt takes no {param}. Write it into the prompt, or leave raw out.",
                param=param,
            )
        unused = [name for name in ("system", "context", "think") if getattr(self, name)]
        unused += ["truncate"] * (self.truncate and "truncate" in self.model_fields_set)
        return CompletionRequest(
            self.model,
            (self.prompt,),
            self.to_options(),
            suffix=self.suffix or None,
            default_max_tokens=None,
            ignored=(*self.unknown_keys(), *unused),
        )

    def _messages(self) -> tuple[Message, ...]:
        earlier = decode_context(self.context) if self.context else []
        if self.system:
            turns = (each for each in earlier if each.role != "system")
            earlier = [Message("system", self.system), *turns]
        images = listed_images(self.images, "images", newest=True)
        return (*earlier, Message("user").with_parts((*images, self.prompt)))


class GenerateResponder(OllamaResponder):
    def __init__(self, model: str | None, request: ChatRequest | CompletionRequest | None = None):
        super().__init__(model)
        self._messages = request.messages if isinstance(request, ChatRequest) else ()

    def fields(self, content: Content) -> Json:
        return {"response": content.text} | (
            {"thinking": content.thinking} if content.thinking else {}
        )

    def closing_fields(self, started: Started, answer: str) -> Json:
        if not self._messages:
            return {}
        system = [each for each in self._messages if each.role == "system"]
        turns = [each for each in self._messages if each.role != "system"]
        kept = [*system, *turns[started.messages_left_out :], Message("assistant", answer)]
        return {"context": encode_context(kept)}
