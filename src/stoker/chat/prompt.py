"""From a chat request to the tokens that the model reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stoker.chat.repair import REPAIRS
from stoker.chat.spans import SpanEncoder, unshield
from stoker.chat.template import PLAIN_STOPS, PLAIN_TEMPLATE, Template, TemplateRefusedError
from stoker.core.errors import InvalidRequestError
from stoker.core.models import ModelCard
from stoker.core.requests import ChatRequest, Json, Message
from stoker.core.tokenizer import Tokenizer

_CUT_HERE = "\ufdd2"
_RESERVED_ARGUMENTS = ("messages", "tools", "add_generation_prompt")


@dataclass(frozen=True, slots=True)
class Prompt:
    tokens: tuple[int, ...]
    text: str
    boundaries: tuple[int, ...] = ()
    stop: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()


class Prompter:
    def __init__(self, card: ModelCard, tokenizer: Tokenizer) -> None:
        source = card.templates.get("default") or next(iter(card.templates.values()), None)
        self._template = Template(source or PLAIN_TEMPLATE)
        self._stop = () if source else PLAIN_STOPS
        self._spans = SpanEncoder(tokenizer)
        self._special_tokens = dict(card.special_tokens)
        if not source and not _adds_bos(tokenizer):
            self._special_tokens["bos_token"] = ""

    def prompt(self, request: ChatRequest, *, boundaries: bool = False) -> Prompt:
        """`boundaries` takes more renders, and only state that cannot rewind needs them."""
        if request.ending == "continue":
            request = _marked_for_cutting(request)
        messages, text = self._render_repaired(request)
        if request.ending == "continue":
            text = text.rpartition(_CUT_HERE)[0]
        tokens = self._spans.encode(text)
        if not tokens:
            raise InvalidRequestError(
                "The conversation renders to an empty prompt.", param="messages"
            )
        return Prompt(
            tuple(tokens),
            unshield(text),
            self._boundaries(request, messages, tokens) if boundaries else (),
            self._stop,
            self._ignored(request),
        )

    def _render_repaired(self, request: ChatRequest) -> tuple[list[Message], str]:
        for repair in REPAIRS[:-1]:
            messages = repair(request.messages)
            try:
                text = self._render(request, messages)
            except TemplateRefusedError:
                continue
            if self._shows_every_system_message(request, messages):
                return messages, text
        messages = REPAIRS[-1](request.messages)
        return messages, self._render(request, messages)

    def _shows_every_system_message(self, request: ChatRequest, messages: list[Message]) -> bool:
        """Some templates drop, without a word, those that they have no place for."""
        marks = {
            at: f"\ufdd3{at}\ufdd3"
            for at, message in enumerate(messages)
            if message.role == "system"
        }
        if not marks:
            return True
        marked = [
            replace(message, content=marks.get(at, "text")) for at, message in enumerate(messages)
        ]
        text = self._render(request, marked)
        return all(mark in text for mark in marks.values())

    def _render(self, request: ChatRequest, messages: Sequence[Message]) -> str:
        supplied = {
            **self._arguments(request),
            "messages": [_for_template(message) for message in messages],
        }
        opens_turn = request.ending == "new_turn"
        variables = {
            **self._special_tokens,
            **self._spans.shield(supplied),
            "add_generation_prompt": opens_turn,
        }
        return self._template.render(variables)

    def _arguments(self, request: ChatRequest) -> Json:
        return {
            name: value
            for name, value in request.template_arguments.items()
            if name in self._template.variables and name not in _RESERVED_ARGUMENTS
        }

    def _ignored(self, request: ChatRequest) -> tuple[str, ...]:
        used = self._arguments(request)
        return tuple(
            f"chat_template_kwargs.{name}"
            for name in request.template_arguments
            if name not in used
        )

    def _boundaries(
        self, request: ChatRequest, messages: list[Message], tokens: list[int]
    ) -> tuple[int, ...]:
        """After the system prompt and before the generation suffix, where others branch off."""
        opening = [message for message in messages[:1] if message.role == "system"]
        closed = replace(request, ending="closed")
        ends = set()
        for branch in ([*opening, Message("user", _CUT_HERE)], messages):
            try:
                other = self._spans.encode(self._render(closed, branch))
            except TemplateRefusedError:
                continue
            pairs = enumerate(zip(tokens, other, strict=False))
            shared = next((at for at, (ours, theirs) in pairs if ours != theirs), len(other))
            ends.add(min(shared, len(tokens) - 1))
        return tuple(sorted(ends - {0}))


def _marked_for_cutting(request: ChatRequest) -> ChatRequest:
    *earlier, last = request.messages
    if last.role != "assistant":
        raise InvalidRequestError("Only an assistant's message can be continued.", param="messages")
    return replace(request, messages=(*earlier, replace(last, content=last.content + _CUT_HERE)))


def _for_template(message: Message) -> Json:
    fields = {"role": message.role, "content": message.content}
    return fields | {"name": message.name} if message.name else fields


def _adds_bos(tokenizer: Tokenizer) -> bool:
    return bool(tokenizer.encode("", controls=True, framed=True))
